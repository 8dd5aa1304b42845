//go:build linux

package receiver

import "github.com/kernelwatch/kernelwatch/internal/process"

// processOutputs says what the enabled outputs of the process source need.
type processOutputs struct {
	perProcess, sets, states, events bool
	// hostLifecycle and setLifecycle count starts and exits.
	hostLifecycle, setLifecycle bool
	ofAll, ofDescribed          process.Parts
	costly                      process.Costly
}

func processOutputsOf(shared *instance) (o processOutputs) {
	config, m, attributes := &shared.config.Processes, &shared.config.Metrics, &shared.config.ResourceAttributes
	// The GPU source describes processes too.
	o.ofDescribed = partIf(process.Executable, attributes.ProcessExecutableName.Enabled || attributes.ProcessExecutablePath.Enabled) |
		partIf(process.User, attributes.ProcessUserID.Enabled || attributes.ProcessOwner.Enabled) |
		partIf(process.Args, attributes.ProcessCommandArgs.Enabled)
	o.events = config.Enabled && shared.queue != nil && shared.config.Events.ProcessExit.Enabled
	if !config.Enabled || !shared.wantsMetrics {
		return o
	}
	o.states = m.SystemProcessCount.Enabled
	o.hostLifecycle = m.SystemProcessCreated.Enabled || m.SystemProcessExited.Enabled

	if config.hasOwnSeries() {
		io := partIf(process.IO, m.ProcessDiskIo.Enabled || m.ProcessSyscallIo.Enabled)
		described := partIf(process.Switches, m.ProcessContextSwitches.Enabled) |
			partIf(process.RunQueue, m.ProcessCPURunQueueTime.Enabled) |
			partIf(process.Descriptors, m.ProcessUnixFileDescriptorCount.Enabled) |
			partIf(process.DescriptorLimit, m.ProcessUnixFileDescriptorLimit.Enabled)
		o.costly = process.Costly{
			Proportional: m.ProcessMemoryProportionalUsage.Enabled || m.ProcessMemoryProportionalBreakdown.Enabled || m.ProcessMemorySwapUsage.Enabled,
			OOMScore:     m.ProcessOomScore.Enabled || m.ProcessOomScoreAdj.Enabled,
			Threads:      m.ProcessThreadCPUTime.Enabled,
		}
		o.ofAll, o.ofDescribed = io, o.ofDescribed|described
		o.perProcess = io|described != 0 || o.costly != process.Costly{} ||
			m.ProcessCPUTime.Enabled || m.ProcessMemoryUsage.Enabled || m.ProcessMemoryVirtual.Enabled || m.ProcessPagingFaults.Enabled ||
			m.ProcessThreadCount.Enabled || m.ProcessStatus.Enabled || m.ProcessUptime.Enabled || m.ProcessSchedulingNice.Enabled ||
			m.ProcessSchedulingPriority.Enabled || m.ProcessSchedulingInfo.Enabled || m.ProcessSchedulingLastCPU.Enabled
	}
	if config.Sets.Enabled {
		parts := partIf(process.IO, m.ProcessSetDiskIo.Enabled || m.ProcessSetSyscallIo.Enabled) |
			partIf(process.Switches, m.ProcessSetContextSwitches.Enabled) |
			partIf(process.RunQueue, m.ProcessSetCPURunQueueTime.Enabled) |
			partIf(process.Descriptors, m.ProcessSetUnixFileDescriptorCount.Enabled)
		o.ofAll |= parts
		o.setLifecycle = m.ProcessSetProcessCreated.Enabled || m.ProcessSetProcessExited.Enabled
		o.sets = parts != 0 || o.setLifecycle || m.ProcessSetCPUTime.Enabled || m.ProcessSetMemoryUsage.Enabled || m.ProcessSetMemoryVirtual.Enabled ||
			m.ProcessSetProcessCount.Enabled || m.ProcessSetThreadCount.Enabled || m.ProcessSetPagingFaults.Enabled
	}
	return o
}

func partIf(part process.Parts, wanted bool) process.Parts {
	if wanted {
		return part
	}
	return 0
}

func (o *processOutputs) hasMetrics() bool {
	return o.perProcess || o.sets || o.states || o.hostLifecycle
}
