//go:generate mdatagen metadata.yaml

// Package receiver is the kernelwatch receiver for the OpenTelemetry Collector.
// It reports pressure, cgroup, process, socket and GPU metrics from Linux, one
// log record for each OOM victim, and records of stalls, GPU faults and process exits.
package receiver
