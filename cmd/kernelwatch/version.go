package main

import (
	"runtime/debug"
	"strings"
)

// stampedVersion is set by make.
var stampedVersion string

// version falls back on the module's, which is all that `go install` leaves.
func version() string {
	if info, ok := debug.ReadBuildInfo(); ok && stampedVersion == "" {
		return strings.TrimPrefix(info.Main.Version, "v")
	}
	return stampedVersion
}
