package host

import "time"

// Tick is USER_HZ, the unit of the times in /proc. It is the same on amd64 and arm64.
const Tick = 10 * time.Millisecond
