package main

import (
	"fmt"
	"os"
	"slices"

	oci "github.com/opencontainers/runtime-spec/specs-go"
	core "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
)

// What the kubelet hides from a container that is not privileged, and what it makes read-only.
var (
	maskedPaths = []string{
		"/proc/acpi", "/proc/asound", "/proc/interrupts", "/proc/kcore", "/proc/keys", "/proc/latency_stats", "/proc/sched_debug",
		"/proc/scsi", "/proc/timer_list", "/proc/timer_stats", "/sys/devices/virtual/powercap", "/sys/firmware",
	}
	readOnlyPaths = []string{"/proc/bus", "/proc/fs", "/proc/irq", "/proc/sys", "/proc/sysrq-trigger"}
)

// translate leaves out the request for CPU, which only weighs the pod against others.
func (n *node) translate(pod *core.PodSpec) (*oci.Spec, error) {
	container := &pod.Containers[0]
	privileged := ptr.Deref(container.SecurityContext.Privileged, false)
	process, err := n.process(pod)
	if err != nil {
		return nil, err
	}
	linux := &oci.Linux{
		CgroupsPath: n.cgroup,
		Namespaces: []oci.LinuxNamespace{
			{Type: oci.MountNamespace}, {Type: oci.IPCNamespace}, {Type: oci.UTSNamespace}, {Type: oci.NetworkNamespace, Path: n.networkNamespace},
		},
		// runc adds rules for /dev/null and its like.
		Resources: &oci.LinuxResources{Devices: []oci.LinuxDeviceCgroup{{Allow: privileged, Access: "rwm"}}},
	}
	if limit := container.Resources.Limits.Memory().Value(); limit > 0 {
		linux.Resources.Memory = &oci.LinuxMemory{Limit: &limit}
	}
	if !pod.HostPID {
		linux.Namespaces = append(linux.Namespaces, oci.LinuxNamespace{Type: oci.PIDNamespace})
	}
	if privileged {
		if linux.Devices, err = hostDevices(); err != nil {
			return nil, err
		}
	} else {
		linux.Namespaces = append(linux.Namespaces, oci.LinuxNamespace{Type: oci.CgroupNamespace})
		linux.MaskedPaths, linux.ReadonlyPaths = maskedPaths, readOnlyPaths
	}
	spec := &oci.Spec{
		Version:  oci.Version,
		Root:     &oci.Root{Path: n.rootfs, Readonly: ptr.Deref(container.SecurityContext.ReadOnlyRootFilesystem, false)},
		Hostname: "pod",
		Process:  process,
		Mounts:   systemMounts(privileged),
		Linux:    linux,
	}
	for _, mount := range container.VolumeMounts {
		if err := addVolume(spec, pod.Volumes, mount); err != nil {
			return nil, fmt.Errorf("volume %s: %w", mount.Name, err)
		}
	}
	return spec, nil
}

func systemMounts(privileged bool) []oci.Mount {
	return []oci.Mount{
		{Destination: "/proc", Type: "proc", Source: "proc", Options: []string{"nosuid", "noexec", "nodev"}},
		{Destination: "/dev", Type: "tmpfs", Source: "tmpfs", Options: []string{"nosuid", "mode=755"}},
		{Destination: "/dev/pts", Type: "devpts", Source: "devpts", Options: []string{"nosuid", "noexec", "newinstance", "ptmxmode=0666"}},
		{Destination: "/sys", Type: "sysfs", Source: "sysfs", Options: []string{"nosuid", "noexec", "nodev", access(!privileged)}},
		{Destination: "/sys/fs/cgroup", Type: "cgroup", Source: "cgroup", Options: []string{"nosuid", "noexec", "nodev", access(!privileged)}},
	}
}

func access(readOnly bool) string {
	if readOnly {
		return "ro"
	}
	return "rw"
}

func addVolume(spec *oci.Spec, volumes []core.Volume, mount core.VolumeMount) error {
	i := slices.IndexFunc(volumes, func(volume core.Volume) bool { return volume.Name == mount.Name })
	if i < 0 {
		return os.ErrNotExist
	}
	source := volumes[i].HostPath
	if ptr.Deref(source.Type, core.HostPathUnset) == core.HostPathDirectoryOrCreate {
		if err := os.MkdirAll(source.Path, 0o755); err != nil {
			return err
		}
	}
	propagation := "rprivate"
	switch mode := ptr.Deref(mount.MountPropagation, core.MountPropagationNone); mode {
	case core.MountPropagationNone:
	case core.MountPropagationHostToContainer:
		propagation, spec.Linux.RootfsPropagation = "rslave", "rslave"
	default:
		return fmt.Errorf("podspec does not model %s", mode)
	}
	spec.Mounts = append(spec.Mounts, oci.Mount{
		Destination: mount.MountPath, Type: "bind", Source: source.Path, Options: []string{"rbind", propagation, access(mount.ReadOnly)},
	})
	return nil
}
