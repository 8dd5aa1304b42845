// Package config holds the receiver's configuration, with its defaults and its validation.
package config

import (
	"time"

	"github.com/kernelwatch/kernelwatch/internal/gpu"
	"github.com/kernelwatch/kernelwatch/receiver/internal/metadata"
)

// Config configures the receiver. Its defaults suit production.
type Config struct {
	// CollectionInterval is the time between scrapes.
	CollectionInterval time.Duration `mapstructure:"collection_interval"`
	// RootPath is where the host's root is mounted, or a copy of its /proc and /sys.
	RootPath string `mapstructure:"root_path"`
	// StateDirectory keeps unsent records, the position in the kernel log, the history of memory and the names of pods.
	// With "", nothing outlives the collector.
	StateDirectory string `mapstructure:"state_directory"`

	Pressure  PressureConfig  `mapstructure:"pressure"`
	Host      HostConfig      `mapstructure:"host"`
	Cgroups   CgroupsConfig   `mapstructure:"cgroups"`
	Processes ProcessesConfig `mapstructure:"processes"`
	Sockets   SocketsConfig   `mapstructure:"sockets"`
	GPU       GPUConfig       `mapstructure:"gpu"`
	OOM       OOMConfig       `mapstructure:"oom"`

	Kubernetes KubernetesConfig `mapstructure:"kubernetes"`

	Metrics            metadata.MetricsConfig            `mapstructure:"metrics"`
	Events             metadata.EventsConfig             `mapstructure:"events"`
	ResourceAttributes metadata.ResourceAttributesConfig `mapstructure:"resource_attributes"`

	_ struct{} // rules out unkeyed literals, so that fields can be added
}

// HostConfig configures the metrics of the host as a whole.
type HostConfig struct {
	Enabled bool `mapstructure:"enabled"`
	// PerCPU gives CPU time, run-queue time and interrupts for each CPU instead of their sums.
	PerCPU bool `mapstructure:"per_cpu"`

	_ struct{}
}

// KubernetesConfig configures the watch of the node's pods, which runs only in a pod of a cluster.
type KubernetesConfig struct {
	Enabled bool `mapstructure:"enabled"`

	_ struct{}
}

// CgroupsConfig configures the metrics of cgroups. All but Enabled also holds
// for what the other sources report of cgroups. Limit also bounds the cgroups
// that a stall's evidence and the counters backend look at.
type CgroupsConfig struct {
	Enabled bool `mapstructure:"enabled"`
	// Include and Exclude select subtrees.
	Include []string `mapstructure:"include"`
	Exclude []string `mapstructure:"exclude"`
	// MaxDepth is the deepest level reported, with /a at 1. 0 is no limit.
	MaxDepth int `mapstructure:"max_depth"`
	// Limit is the most cgroups reported. The shallowest are kept.
	Limit int `mapstructure:"limit"`

	_ struct{}
}

// GPUSession says how long NVML is kept initialised.
type GPUSession string

// The values of gpu.session.
const (
	GPUSessionHold GPUSession = "hold"
	// GPUSessionRelease lets GPUs be reset or sleep, and their driver be upgraded, between scrapes.
	GPUSessionRelease GPUSession = "release"
)

// GPUConfig configures the metrics and events of NVIDIA GPUs.
type GPUConfig struct {
	Enabled bool `mapstructure:"enabled"`
	// LibraryPath is NVML's file, or a name to find through the dynamic loader or below RootPath.
	LibraryPath string     `mapstructure:"library_path"`
	Session     GPUSession `mapstructure:"session"`

	_ struct{}
}

// Default is what `kernelwatch:` with nothing under it gives.
func Default() *Config {
	return &Config{
		CollectionInterval: 10 * time.Second,
		RootPath:           "/",
		Pressure:           PressureConfig{Enabled: true},
		Host:               HostConfig{Enabled: true},
		Cgroups:            CgroupsConfig{Enabled: true, Limit: 4096},
		Processes: ProcessesConfig{
			Enabled:      true,
			Backend:      ProcessBackendAuto,
			PerProcess:   PerProcessTop,
			Top:          10,
			DetailBudget: 50 * time.Millisecond,
			Sets:         ProcessSetsConfig{Enabled: true, Limit: 500},
			Exits:        ProcessExitsConfig{Filter: ProcessExitFilterFailures, RateLimit: 10},
		},
		Sockets: defaultSocketsConfig(),
		GPU:     GPUConfig{Enabled: true, LibraryPath: gpu.DefaultLibrary, Session: GPUSessionRelease},
		OOM: OOMConfig{
			Enabled: true,
			Backend: OOMBackendAuto,
			Window:  time.Minute,
			Killers: []string{"systemd-oomd", "oomd", "earlyoom", "nohang", "talos"},
			Recover: true,
			Stacks:  true,
		},
		Kubernetes:         KubernetesConfig{Enabled: true},
		Metrics:            metadata.DefaultMetricsConfig(),
		Events:             metadata.DefaultEventsConfig(),
		ResourceAttributes: metadata.DefaultResourceAttributesConfig(),
	}
}
