//go:build linux

package socketsource

import (
	"github.com/kernelwatch/kernelwatch/internal/attribution"
	"github.com/kernelwatch/kernelwatch/internal/descriptor"
	"github.com/kernelwatch/kernelwatch/internal/netns"
	"github.com/kernelwatch/kernelwatch/internal/socket"
	"github.com/kernelwatch/kernelwatch/receiver/internal/config"
	"github.com/kernelwatch/kernelwatch/receiver/internal/source"
)

// selectionOf says what the enabled metrics need.
func selectionOf(c *config.Config) (o attribution.Selection) {
	m := &c.Metrics
	hasProcesses, hasSets := c.Processes.HasOwnSeries(), c.Processes.Sets.Enabled
	// wanted notes whom an output is for.
	wanted := func(ofProcess, ofSet bool) bool {
		ofProcess, ofSet = ofProcess && hasProcesses, ofSet && hasSets
		o.PerProcess, o.PerSet = o.PerProcess || ofProcess, o.PerSet || ofSet
		return ofProcess || ofSet
	}
	o.Links = wanted(false, m.ProcessSetPeerCount.Enabled)
	processBytes := wanted(m.ProcessNetworkTCPIo.Enabled, m.ProcessSetNetworkTCPIo.Enabled)
	o.ProcessSockets = wanted(m.ProcessNetworkConnectionCount.Enabled, m.ProcessSetNetworkConnectionCount.Enabled) || processBytes || o.Links
	o.Locks = wanted(m.ProcessFilesystemLockCount.Enabled || m.ProcessFilesystemLockWaiterCount.Enabled,
		m.ProcessSetFilesystemLockCount.Enabled || m.ProcessSetFilesystemLockWaiterCount.Enabled) ||
		m.SystemFilesystemLockCount.Enabled || m.SystemFilesystemLockWaiterCount.Enabled
	o.CgroupFiles = m.CgroupFilesystemOpenFileCount.Enabled || m.CgroupFilesystemDeletedFileUsage.Enabled
	files := wanted(m.ProcessFilesystemOpenFileCount.Enabled || m.ProcessFilesystemDeletedFileUsage.Enabled,
		m.ProcessSetFilesystemOpenFileCount.Enabled || m.ProcessSetFilesystemDeletedFileUsage.Enabled) ||
		o.CgroupFiles || m.SystemFilesystemOpenFileCount.Enabled || m.SystemFilesystemDeletedFileUsage.Enabled
	o.Descriptors = descriptor.Selection{Files: files, Pipes: o.Links}

	summed := func(ofHost, ofCgroup bool) bool {
		o.CgroupSockets = o.CgroupSockets || ofCgroup
		return ofHost || ofCgroup
	}
	every := summed(m.SystemNetworkConnectionCount.Enabled || m.SystemNetworkQueueUsage.Enabled, m.CgroupNetworkConnectionCount.Enabled || m.CgroupNetworkQueueUsage.Enabled)
	listeners := summed(m.SystemNetworkTCPAcceptQueueUsage.Enabled || m.SystemNetworkTCPAcceptQueueLimit.Enabled,
		m.CgroupNetworkTCPAcceptQueueUsage.Enabled || m.CgroupNetworkTCPAcceptQueueLimit.Enabled)
	traffic := summed(m.SystemNetworkTCPIo.Enabled || m.SystemNetworkTCPRetransmits.Enabled, m.CgroupNetworkTCPIo.Enabled || m.CgroupNetworkTCPRetransmits.Enabled)
	o.TCPTotals = summed(m.SystemNetworkTCPConnectionOpened.Enabled, m.CgroupNetworkTCPConnectionOpened.Enabled) || traffic
	info := summed(m.SystemNetworkTCPRoundTripAverage.Enabled || m.SystemNetworkTCPRoundTripMax.Enabled,
		m.CgroupNetworkTCPRoundTripAverage.Enabled || m.CgroupNetworkTCPRoundTripMax.Enabled) || traffic
	o.UDPDrops = summed(m.SystemNetworkUDPDropped.Enabled, m.CgroupNetworkUDPDropped.Enabled)
	o.Sockets = socket.Selection{
		Protocols: [socket.Protocols]bool{socket.TCP: every || listeners || info || o.TCPTotals || o.ProcessSockets, socket.UDP: every || o.UDPDrops, socket.Unix: every || o.Links},
		Counters:  info || o.UDPDrops || processBytes,
		Interfaces: source.UnionOf(map[netns.FlowFields]bool{
			netns.Bytes: m.CgroupNetworkIo.Enabled, netns.Packets: m.CgroupNetworkPacketCount.Enabled,
			netns.Errors: m.CgroupNetworkErrors.Enabled, netns.Drops: m.CgroupNetworkPacketDropped.Enabled,
		}),
		Retransmits: m.CgroupNetworkNamespaceTCPRetransmits.Enabled,
	}
	return o
}
