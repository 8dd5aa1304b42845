//go:build linux

package attribution

import (
	"cmp"
	"strings"

	"github.com/kernelwatch/kernelwatch/internal/socket"
)

// activates reports whether a cgroup is one in which systemd makes the sockets that it hands to services.
// The kernel names that cgroup for such a listener, and for every connection that it accepts.
func activates(cgroupPath string) bool {
	return strings.HasSuffix(cgroupPath, "/init.scope") || strings.HasSuffix(cgroupPath, ".socket")
}

// listeners has the owners of the listeners of this reading, and of the last for those that have closed since.
type listeners struct {
	now, before map[socket.ListenerID]string
}

// origins finds the owners of the connections that only the hook has seen in one reading.
// Listeners that share a port in one namespace are not told apart, and one with a backlog of 0
// is not found. With Accept=yes, the listener's owner is systemd.
type origins struct {
	*listeners
	reading *reading
}

func (l *listeners) begin(r *reading) origins {
	l.now, l.before = make(map[socket.ListenerID]string, len(l.now)), l.now
	if r.snapshot.Version != "v2" {
		for origin := range r.events.Sums {
			if origin.CgroupID != 0 && origin.Listener.Port != 0 {
				l.now[origin.Listener] = r.pathOf(origin.CgroupID)
			}
		}
	}
	return origins{l, r}
}

func (o origins) add(origin socket.Origin, activity *socket.Activity) {
	if sum := o.reading.events.Sums[origin]; sum != nil {
		activity.Add(sum)
	}
	o.reading.events.Sums[origin] = activity
}

func (o origins) noteListener(seen *socket.Observation) {
	if seen.State == socket.Listen && seen.Protocol == socket.TCP && seen.Cgroup != "" && seen.Namespace.Inode != 0 {
		o.now[socket.ListenerID{Network: seen.Namespace.Inode, Port: seen.Local.Port}] = seen.Cgroup
	}
}

// attribute passes on all that was added, once the listeners have been noted.
func (o origins) attribute(add func(cgroupPath string, activity *socket.Activity)) {
	for origin, activity := range o.reading.events.Sums {
		owner := o.reading.pathOf(origin.CgroupID)
		if owner == "" || activates(owner) {
			owner = cmp.Or(o.now[origin.Listener], o.before[origin.Listener], owner)
		}
		add(owner, activity)
	}
}

// pathOf gives a cgroup that has been removed as the nearest ancestor that has not, or else as "".
func (r *reading) pathOf(id uint64) string {
	listing := r.listing
	if id == 0 || r.hook == nil || len(listing.Cgroups) == 0 {
		return ""
	}
	if entry := listing.ByID(id); entry != nil {
		return entry.Path
	}
	return r.firstListed(r.hook.Ancestors(id))
}

// firstListed returns the path of the first of these cgroups that has not been removed, or else "".
func (r *reading) firstListed(ids []uint64) string {
	for _, id := range ids {
		if entry := r.listing.ByID(id); entry != nil {
			return entry.Path
		}
	}
	return ""
}

// hasAccepted reports whether a listener on the port has accepted a connection since the last reading.
func (r *reading) hasAccepted(port uint16) bool {
	for origin, activity := range r.events.Sums {
		if origin.Listener.Port == port && activity.Opened[socket.Inbound] > 0 {
			return true
		}
	}
	return false
}
