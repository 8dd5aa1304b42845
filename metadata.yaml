# Every metric, attribute and event. `make generate` turns this into builders,
# lifecycle tests and receiver/documentation.md. Metric descriptions travel with
# every resource, so they are short; details go in extended_documentation.
type: kernelwatch
display_name: kernelwatch Receiver
description: Reports pressure, cgroup, process, socket and GPU metrics from Linux, one log record for each OOM victim with the reclaim profile that led to the kill, and records of stalls, GPU faults and process exits.
scope_name: github.com/kernelwatch/kernelwatch/receiver
sem_conv_version: 1.45.0
override_value_enabled: true

status:
  class: receiver
  stability:
    development: [metrics, logs, profiles]
  distributions: []
  disable_codecov_badge: true
  unsupported_platforms: [darwin, windows]

tests:
  config:
    oom:
      window: 60s

resource_attributes:
  cgroup.kind:
    description: What the cgroup itself is. A plain subgroup of a container or service is `other`, and so are the units inside a container.
    type: string
    enabled: true
    enum: [container, pod, service, slice, session, vm, job, other]
  cgroup.name:
    description: The name of the virtual machine, the job or the Talos service that the cgroup is, or is in.
    type: string
    enabled: true
  cgroup.path:
    description: The cgroup's path from the root of its hierarchy; on v1 and hybrid hosts, of the memory hierarchy.
    type: string
    enabled: true
  cgroup.workload:
    description: True on the topmost pod, container, service, scope, virtual machine or job of each branch, or else on its leaf, so that a sum over workloads counts nothing twice.
    type: bool
    enabled: true
  container.id:
    description: The container that the cgroup is, or is in.
    type: string
    enabled: true
  container.image.name:
    description: The image of a pod's container, without its tag. It is written as in the pod's spec, or without the API server as the runtime has it.
    type: string
    enabled: true
  container.image.tags:
    description: The one tag with which that image was named. An image that is named by its digest has none.
    type: slice
    enabled: true
  container.runtime.name:
    description: The container's runtime, where the cgroup's path names it.
    type: string
    enabled: true
  host.id:
    description: The host's machine id.
    type: string
    enabled: true
  host.name:
    description: The node's name, never a pod's.
    type: string
    enabled: true
  k8s.container.name:
    description: The container's name in its pod.
    type: string
    enabled: true
  k8s.container.restart_count:
    description: How many runs of the container came before this one.
    type: int
    enabled: true
  k8s.cronjob.name:
    description: The CronJob that made the pod's Job.
    type: string
    enabled: true
  k8s.daemonset.name:
    description: The DaemonSet that owns the pod.
    type: string
    enabled: true
  k8s.deployment.name:
    description: The Deployment that owns the pod's ReplicaSet.
    type: string
    enabled: true
  k8s.job.name:
    description: The Job that owns the pod.
    type: string
    enabled: true
  k8s.namespace.name:
    description: The pod's namespace.
    type: string
    enabled: true
  k8s.pod.name:
    description: The pod's name.
    type: string
    enabled: true
  k8s.pod.qos_class:
    description: The pod's quality of service class.
    type: string
    enabled: true
    enum: [Guaranteed, Burstable, BestEffort]
  k8s.pod.uid:
    description: The pod that the cgroup is, or is in.
    type: string
    enabled: true
  k8s.statefulset.name:
    description: The StatefulSet that owns the pod.
    type: string
    enabled: true
  process.command_args:
    description: The command line, cut at 4 KiB. The values of passwords, tokens and keys are masked where they can be told, so it may still hold a secret. It also turns on the attribute of `oom.kill`.
    type: slice
    enabled: false
  process.creation.time:
    description: When the process was created, in RFC 3339 and UTC. With `process.pid` it identifies the process.
    type: string
    enabled: true
  process.entry_point:
    description: What an interpreter runs, which is the base name of the script or jar, or the module or main class. Turning it off also takes it out of records.
    type: string
    enabled: true
  process.executable.name:
    description: The base name of the executable file.
    type: string
    enabled: true
  process.executable.path:
    description: The path of the executable file.
    type: string
    enabled: false
  process.owner:
    description: The name that the host's /etc/passwd gives to `process.user.id`.
    type: string
    enabled: true
  process.parent_pid:
    description: The parent's process id.
    type: int
    enabled: true
  process.pid:
    description: The process id on the host.
    type: int
    enabled: true
  process.title:
    description: The main thread's `comm`.
    type: string
    enabled: true
  process.user.id:
    description: The effective user id.
    type: int
    enabled: true
  process_set.name:
    description: The name shared by the processes of the set, or `other` for those that are short-lived or over the limit.
    type: string
    enabled: true
  systemd.unit.name:
    description: The systemd unit that the cgroup is, or is in. Pods and containers have none.
    type: string
    enabled: true

attributes:
  backend:
    description: How the source reads the kernel; `none` while it has no way.
    type: string
    requirement_level: required
  cgroup.disk.device:
    name_override: system.device.name
    description: The block device that the cgroup sent the bytes to. It is absent from those that only its processes have counted.
    type: string
    requirement_level: conditionally_required
  cgroup.memory.event:
    description: The key in `memory.events`, such as `high`, `max`, `oom` or `oom_kill`.
    type: string
    requirement_level: required
  cpu.core.kind:
    description: "`performance` or `efficiency`, on a processor that has both."
    type: string
    requirement_level: conditionally_required
  cpu.logical_number:
    description: The CPU's number. Where a metric can also be a sum over CPUs, only with `host.per_cpu`.
    type: int
    requirement_level: conditionally_required
  cpu.mode:
    description: The mode that the CPU time was spent in.
    type: string
    requirement_level: required
    enum: [user, system, nice, idle, iowait, interrupt, softirq, steal]
  disk.io.direction:
    description: The direction of the transfer.
    type: string
    requirement_level: required
    enum: [read, write]
  error.type:
    description: Whether ECC could correct the error.
    type: string
    requirement_level: required
    enum: [corrected, uncorrected]
  file.lock.holder.cgroup.path:
    description: The cgroup of the set that holds the lock, where the kernel names a holder.
    type: string
    requirement_level: conditionally_required
  file.lock.holder.pid:
    description: The process that holds the lock, where the kernel names one.
    type: int
    requirement_level: conditionally_required
  file.lock.holder.process_set.name:
    description: The set that holds the lock, where the kernel names a holder.
    type: string
    requirement_level: conditionally_required
  file.lock.mechanism:
    description: The kernel's word for it, such as `POSIX`, `FLOCK`, `OFDLCK` or `LEASE`.
    type: string
    requirement_level: required
  file.lock.mode:
    description: The kernel's word for it, such as `ADVISORY`, `ACTIVE` or `BREAKING`.
    type: string
    requirement_level: required
  file.lock.type:
    description: "`read` or `write`; `unlck` for a lease that is being given up."
    type: string
    requirement_level: required
  gpu.xid.code:
    description: NVIDIA's number for the error.
    type: int
    requirement_level: required
  gpu.xid.meaning:
    description: What the code means, for the common ones.
    type: string
  gpu.xid.remedy:
    description: What the code first calls for, for the common ones.
    type: string
    enum: [none, check_application, restart_application, reset_gpu, reboot_host, check_hardware]
  hw.driver_version:
    description: The version of the GPU driver.
    type: string
    requirement_level: required
  hw.gpu.clock.domain:
    description: What the clock drives; `sm` is the streaming multiprocessors.
    type: string
    requirement_level: required
    enum: [graphics, sm, memory, video]
  hw.gpu.mig.instance.id:
    description: The number of the MIG GPU instance within its GPU. An Xid has it only if it is confined to one.
    type: int
    requirement_level: required
  hw.gpu.task:
    description: The kind of work.
    type: string
    requirement_level: required
    enum: [general, encoder, decoder]
  hw.gpu.throttle.reason:
    description: What can hold the clocks down.
    type: string
    requirement_level: required
    enum: [idle, application_clocks, power_cap, hardware_slowdown, sync_boost, software_thermal, hardware_thermal, power_brake, display_clocks, board_limit, reliability]
  hw.id:
    description: The GPU's UUID; on `hw.gpu.mig.*`, that of the instance's first MIG device; on `hw.network.up`, the interface's name.
    type: string
    requirement_level: required
  hw.model:
    description: The GPU's product name.
    type: string
    requirement_level: required
  hw.parent:
    description: The UUID of the GPU that the instance is a part of.
    type: string
    requirement_level: required
  hw.pci.address:
    description: The GPU's address on the PCI bus, such as `0000:3b:00.0`.
    type: string
    requirement_level: required
  hw.sensor_location:
    description: Where the temperature is measured.
    type: string
    requirement_level: required
    enum: [core, memory]
  hw.state:
    description: "`degraded`: it wants a reset or repair, or was late once. `failed`: it is lost, hangs or needs a reset to work. `suspended`: it is powered down."
    type: string
    requirement_level: required
    enum: [ok, degraded, failed, suspended]
  hw.type:
    description: The kind of component.
    type: string
    requirement_level: required
    enum: [gpu]
  interrupt.affinity:
    description: The CPUs that it goes to, such as `0-3`.
    type: string
    requirement_level: required
  interrupt.description:
    description: The chip and the handlers, as the kernel lists them.
    type: string
    requirement_level: required
  interrupt.id:
    description: The number of the interrupt, or a word such as `LOC` or `NET_RX`.
    type: string
    requirement_level: required
  item:
    description: What was dropped.
    type: string
    requirement_level: required
  log.record.uid:
    description: Identifies the record. A record that is sent again keeps it.
    type: string
    requirement_level: required
  memory.kind:
    description: The kind of memory. `file` is without `shmem`, which includes tmpfs. `slab_reclaimable` is dentries, inodes and other caches that the kernel can drop. `kernel` is without it, except on cgroup v1.
    type: string
    requirement_level: required
    enum: [anon, file, shmem, kernel, socket, slab_reclaimable]
  memory.reclaimer:
    description: Who reclaimed; `kswapd`, `direct`, `khugepaged` or `proactive`.
    type: string
    requirement_level: required
  network.connection.direction:
    description: "`inbound` for a connection that a listener accepted, and `outbound` for one that was made with `connect`."
    type: string
    requirement_level: required
    enum: [inbound, outbound]
  network.connection.state:
    description: The TCP state. UDP and Unix sockets have none.
    type: string
    requirement_level: conditionally_required
    enum: [established, syn_sent, syn_received, fin_wait_1, fin_wait_2, time_wait, closed, close_wait, last_ack, listen, closing]
  network.interface.kind:
    description: Whether the interface has a device behind it, real or paravirtual.
    type: string
    requirement_level: required
    enum: [hardware, virtual]
  network.interface.name:
    description: The interface's name in its namespace.
    type: string
    requirement_level: required
  network.io.direction:
    description: The direction of the transfer.
    type: string
    requirement_level: required
    enum: [receive, transmit]
  network.local.port:
    description: The listening port.
    type: int
    requirement_level: required
  network.peer.locality:
    description: Whether the other end is on this host, in any network namespace.
    type: string
    requirement_level: required
    enum: [local, remote]
  network.transport:
    description: The transport protocol.
    type: string
    requirement_level: required
    enum: [tcp, udp, unix, pipe]
  oom.backend:
    description: How the kill was seen.
    type: string
    requirement_level: required
    enum: [bpf, kmsg, counters]
  oom.culprit.name:
    description: The name of the process to blame.
    type: string
  oom.culprit.pid:
    description: The process to blame, which need not be the victim. It is absent where the evidence is not enough.
    type: int
  oom.domain.name:
    description: The name that people know `oom.domain.path` by, such as namespace/pod/container or the unit.
    type: string
  oom.domain.path:
    description: The cgroup whose limit was hit, often an ancestor of the victim's.
    type: string
  oom.empty_dir.limit:
    description: The size of that volume, in bytes. It is its `sizeLimit`, or else the pod's memory limit or the node's allocatable memory.
    type: int
  oom.empty_dir.name:
    description: Where tmpfs is the cause, the memory-backed emptyDir volume that holds it.
    type: string
  oom.empty_dir.pod:
    description: The pod of that volume, as `namespace/name`.
    type: string
  oom.empty_dir.usage:
    description: What that volume holds, in bytes.
    type: int
  oom.eviction.available:
    description: The memory that was available by the kubelet's measure, in bytes.
    type: int
  oom.eviction.pod.request:
    description: The evicted pod's memory request, in bytes. It is 0 for a pod without one.
    type: int
  oom.eviction.pod.usage:
    description: The evicted pod's working set, in bytes.
    type: int
  oom.eviction.signal:
    description: What is short, by the kubelet's name. `memory.available` is the node's memory, `allocatableMemory.available` the part of it that pods may use, and `emptydirfs.limit` the `sizeLimit` of a memory-backed emptyDir. On a warning it says that the time left is until an eviction.
    type: string
    enum: [memory.available, allocatableMemory.available, emptydirfs.limit]
  oom.eviction.threshold:
    description: The available memory below which the kubelet evicts, in bytes.
    type: int
  oom.eviction.workloads:
    description: The five pods and services whose working set grew most before the eviction, and the evicted pod, as maps of `name`, `cgroup`, `usage`, `growth` and, for a pod, `request`.
    type: slice
  oom.eviction.workloads.window:
    description: Seconds over which the `growth` of `oom.eviction.workloads` was measured.
    type: double
  oom.findings:
    description: What the evidence shows, the cause first; any of `pressure_kill`, `spike`, `steady_growth`, `copy_on_write`, `many_processes`, `thrashing`, `shmem`, `kernel_memory`, `huge_pages`, `compressed_swap`, `swap_full`, `neighbor`, `group_kill`, `parent_limit`, `node_full`, `limit_lowered` and `host_exhausted`.
    type: slice
  oom.growth.stacks:
    description: The code that took the memory in `oom.growth.window` and still held it. The top ten stacks by bytes, as maps of `frames` (innermost first; `function (file:line)` where known), `bytes` (an estimate from samples) and `pid`. An entry with `bytes` alone is memory whose code is unknown, or that other code has reused.
    type: slice
  oom.growth.state:
    description: Either `sampled`, or why there are no stacks; one of `not_started`, `starting`, `no_samples`, `no_process`, `low_memory`, `limit`, `timeout`, `failed`, `denied`, `unsupported`, `not_installed` and `disabled`.
    type: string
  oom.growth.window:
    description: Seconds that `oom.growth.stacks` covers.
    type: double
  oom.history:
    description: The domain second by second, oldest first, as maps of `time` (seconds from the kill, up to 0), `usage`, `unreclaimable` (the usage that reclaim cannot drop) and `stall` (seconds of memory stall since the entry before).
    type: slice
  oom.incident.id:
    description: Shared by all victims of one OOM and by their exit records.
    type: string
    requirement_level: required
  oom.kernel_count:
    description: From the `counters` backend, how far the kernel's count of kills rose. It can exceed the number of processes.
    type: int
  oom.killer:
    description: "`kernel`, or the name of the killer in user space."
    type: string
    requirement_level: required
  oom.limit.name:
    description: The name that people know `oom.limit.path` by.
    type: string
  oom.limit.path:
    description: The cgroup whose limit to raise. It is the domain, or the container that has all of its pod's limit.
    type: string
  oom.memory.breakdown:
    description: The domain's memory before the victim's was freed, in bytes, as a map of `anon`, `file` (without `shmem`), `shmem`, `kernel` (without `slab_reclaimable`), `slab_reclaimable`, `socket`, `huge_pages`, `compressed_swap` and `swap`. All but `swap` add up to about the usage.
    type: map
  oom.memory.breakdown_source:
    description: How the breakdown was learned. `estimate` is worked out from readings after the kill, and `sample` is the last of the history.
    type: string
    enum: [bpf, kmsg, estimate, sample]
  oom.memory.growth:
    description: The change of each kind of `oom.memory.breakdown` over the window, in bytes.
    type: map
  oom.memory.limit:
    description: The domain's memory limit at the kill, in bytes; for a killer in user space, the lower of `memory.high` and `memory.max`; for the host, its memory without the pool of huge pages.
    type: int
  oom.memory.peak:
    description: The most memory that the cgroup has ever used, in bytes.
    type: int
  oom.memory.pressure:
    description: For a `pressure_kill`, the share of the last 10 seconds or so in which all tasks stalled on memory, from 0 to 1.
    type: double
  oom.memory.refaulted:
    description: Bytes that the domain evicted and then needed again, counted while it stalled in the window.
    type: int
  oom.memory.usage:
    description: The domain's memory usage at the kill, in bytes. It exceeds a limit that was just lowered.
    type: int
  oom.reclaim.completed:
    description: Reclaim cycles that ended in the window.
    type: int
  oom.reclaim.cross_cgroup:
    description: Completed cycles run by a thread outside the domain, as through `memory.reclaim`.
    type: int
  oom.reclaim.cycles:
    description: Reclaim cycles in the window, those still running at the kill included.
    type: int
  oom.reclaim.freed:
    description: Bytes freed by the completed cycles.
    type: int
  oom.reclaim.latency:
    description: 20 counts of completed cycles by duration, under 2 µs, then doubling, the last from 524,288 µs. They sum to `oom.reclaim.completed`.
    type: slice
  oom.reclaim.max:
    description: The longest completed cycle, in seconds.
    type: double
  oom.reclaim.stack_failures:
    description: Completed cycles whose stack was wanted and could not be taken.
    type: int
  oom.reclaim.stack_samples:
    description: Completed cycles whose stack was taken.
    type: int
  oom.reclaim.stacks:
    description: The top five kernel stacks by total time, as maps of `frames` (names, innermost first), `samples`, `time`, `max` and `freed`.
    type: slice
  oom.reclaim.time:
    description: Seconds spent in the completed cycles, summed over threads.
    type: double
  oom.reclaim.window:
    description: Seconds before the kill that the profile covers. Less than `oom.window` just after start.
    type: double
  oom.recovered:
    description: True on a kill that was found in the kernel log at start, and on an eviction from before the start; absent otherwise.
    type: bool
  oom.scope:
    description: Whose memory ran out.
    type: string
    requirement_level: required
    enum: [cgroup, host, unknown]
  oom.top_processes:
    description: Five processes of the domain, the culprit first and then by private memory, as maps of `pid`, `parent_pid`, `title`, `entry_point`, `name` (of the workload), `cgroup`, `rss`, `private`, `swap` and `growth` (the anonymous memory that it added to the domain in the window, where known).
    type: slice
  oom.trigger.name:
    description: The name of the process whose allocation failed.
    type: string
  oom.trigger.pid:
    description: The process whose allocation failed.
    type: int
  oom.victim.anon_rss:
    description: The victim's resident anonymous memory at the kill, in bytes.
    type: int
  oom.victim.exit.duration:
    description: Seconds from the kill until the victim's last thread exited.
    type: double
    requirement_level: required
  oom.victim.file_rss:
    description: The victim's resident file mappings at the kill, in bytes.
    type: int
  oom.victim.gpu_memory:
    description: The GPUs that the victim used at the last reading before the kill, at most 16, as maps of `hw.id` and, where the driver reports it, `usage` in bytes.
    type: slice
  oom.victim.score_adj:
    description: The victim's `oom_score_adj`.
    type: int
  oom.victim.shmem_rss:
    description: The victim's resident shared memory mappings at the kill, in bytes.
    type: int
  oom.victim.starting:
    description: True if the victim was still the container's runtime, runc or crun, so that the program never ran. It is absent otherwise.
    type: bool
  oom.victim.swap:
    description: The victim's anonymous memory in swap at the kill, in bytes.
    type: int
  oom.victim.virtual:
    description: The size of the victim's address space at the kill, in bytes.
    type: int
  oom.warning.id:
    description: Shared by a warning, its repeats, and the kills and evictions that it foretold.
    type: string
  oom.warning.time_left:
    description: Seconds until the domain runs out, if its memory goes on rising as it has.
    type: double
  peer.cgroup.path:
    description: The cgroup of the set at the other end.
    type: string
    requirement_level: required
  peer.process_set.name:
    description: The set at the other end.
    type: string
    requirement_level: required
  peer.role:
    description: What the other end is. It is `peer` for Unix sockets, and for TCP without a listener.
    type: string
    requirement_level: required
    enum: [server, client, reader, writer, peer]
  pressure.kind:
    description: "`some`: at least one task was stalled. `full`: all tasks that were not idle were."
    type: string
    requirement_level: required
    enum: [some, full]
  pressure.resource:
    description: What tasks stalled on.
    type: string
    enum: [cpu, memory, io, irq]
    requirement_level: required
  pressure.stall.cause:
    description: What explains the stall, where there is evidence.
    type: string
    enum: [reclaim, memory_high, memory_limit, cpu_quota, cpu_contention, cpu_steal, io_contention, io_limit, own_load]
  pressure.stall.cgroups:
    description: The five most stalled victims below the cgroup or host of the record, as maps of `cgroup`, `name` and `time`.
    type: slice
  pressure.stall.culprits:
    description: Up to five workloads that took what the stalled tasks waited for, the largest first, as maps of `cgroup`, `name`, `process` (where known) and `share` (from 0 to 1).
    type: slice
  pressure.stall.device:
    description: The disk that the tasks waited for.
    type: string
  pressure.stall.duration:
    description: The seconds measured; a window or two at the start, and after that the whole episode so far.
    type: double
  pressure.stall.high_events:
    description: How often `memory.high` was exceeded. In a default episode, this and the other counters cover its last observation of a few seconds.
    type: int
  pressure.stall.id:
    description: Shared by the records of an episode.
    type: string
  pressure.stall.kill.id:
    description: The `log.record.uid` of the kill that ended the episode.
    type: string
  pressure.stall.limit.path:
    description: The cgroup whose limit or quota caused the stall.
    type: string
  pressure.stall.outcome:
    description: How the episode ended. `stopped` means that its processes are gone, and that no kill was seen.
    type: string
    enum: [recovered, stopped, killed]
  pressure.stall.phase:
    description: Where in its episode the record is.
    type: string
    enum: [start, ongoing, end]
  pressure.stall.reclaim.completed:
    description: Reclaim cycles that ended meanwhile, within `oom.window`. Needs BPF.
    type: int
  pressure.stall.reclaim.freed:
    description: Bytes that they freed.
    type: int
  pressure.stall.reclaim.max:
    description: The longest of them, in seconds.
    type: double
  pressure.stall.reclaim.stacks:
    description: Their top five kernel stacks, in the form of `oom.reclaim.stacks`.
    type: slice
  pressure.stall.reclaim.time:
    description: Seconds spent in those cycles, summed over threads.
    type: double
  pressure.stall.scans:
    description: Pages that reclaim looked at.
    type: int
  pressure.stall.throttled_time:
    description: Seconds that CPU quotas held tasks back, summed over CPUs.
    type: double
  pressure.stall.time:
    description: The seconds of stall within `pressure.stall.duration`.
    type: double
  pressure.stall.victims:
    description: How many workloads the record stands for, where one cause has stalled several.
    type: int
  pressure.trigger.backend:
    description: Whether the kernel runs the trigger, or it is computed from the totals, as that of a default episode is.
    type: string
    enum: [kernel, computed]
  pressure.trigger.threshold:
    description: The trigger's threshold, in seconds.
    type: double
  pressure.trigger.window:
    description: The trigger's window, in seconds.
    type: double
  pressure.window:
    description: The seconds that the kernel averages over; 10, 60 or 300.
    type: int
    requirement_level: required
  process.command_args:
    description: The victim's masked command line, if the resource attribute of that name is on.
    type: slice
  process.context_switch.type:
    description: Whether the thread gave up the CPU or lost it.
    type: string
    requirement_level: required
    enum: [voluntary, involuntary]
  process.creation.time:
    description: When the process was created, as on its metrics.
    type: string
  process.entry_point:
    description: The script, jar, module or main class that the victim ran, if it was an interpreter.
    type: string
  process.executable.name:
    description: The base name of the victim's executable file.
    type: string
  process.exit.code:
    description: The exit code, if the process exited by itself.
    type: int
  process.exit.disk_read:
    description: Bytes read from storage.
    type: int
  process.exit.disk_written:
    description: Bytes written to storage, less those that it deleted before they got there.
    type: int
  process.exit.lifetime:
    description: Seconds from the process's creation to its exit.
    type: double
  process.exit.peak_rss:
    description: The most resident memory that it had, in bytes.
    type: int
  process.exit.signal:
    description: The signal that ended the process, such as `SIGKILL`.
    type: string
  process.exit.system_time:
    description: Seconds of CPU time in the kernel.
    type: double
  process.exit.user_time:
    description: Seconds of CPU time in user mode. Like all final use it needs BPF, and leaves out children.
    type: double
  process.kill.sender.cgroup:
    description: The path of the sender's cgroup.
    type: string
  process.kill.sender.name:
    description: The `comm` of the process that sent SIGKILL, or `kernel`. For a runtime's `runc kill` it is the process that ran runc.
    type: string
  process.kill.sender.pid:
    description: The sender's process id on the host.
    type: int
  process.kill.sender.workload:
    description: The name that people know the sender's cgroup by, such as namespace/pod/container or the unit.
    type: string
  process.kill.since_sigterm:
    description: Seconds from the first SIGTERM that the main process did not obey to the SIGKILL.
    type: double
  process.parent_pid:
    description: The parent's process id.
    type: int
  process.pid:
    description: The process id on the host.
    type: int
  process.scheduling.policy:
    description: "`other`, `fifo`, `rr`, `batch`, `idle`, `deadline` or `ext`, or else its number."
    type: string
    requirement_level: required
  process.state:
    description: The state of the main thread or, once that has exited, of another. An idle kernel thread is `sleeping`.
    type: string
    requirement_level: required
    enum: [running, sleeping, uninterruptible, stopped, defunct]
  process.title:
    description: The main thread's `comm`.
    type: string
  process.user.id:
    description: The effective user id.
    type: int
  process.vpid:
    description: The victim's process id in its own pid namespace.
    type: int
  reason:
    description: Why the source is not ok, or why something was dropped.
    type: string
    requirement_level: required
    enum: [none, denied, unsupported, no_driver, namespace, offline, limit, timeout, malformed, refused, failed]
  source:
    description: The source, named as in the configuration. `delivery` is the receiver's sending of metrics and records, and `queue` is a `kernelwatch_queue` processor.
    type: string
    requirement_level: required
    enum: [pressure, host, cgroups, processes, sockets, gpu, oom, kubernetes, delivery, queue]
  state:
    description: "`ok`: gives all it can. `degraded`: gives a part. `unavailable`: gives nothing."
    type: string
    requirement_level: required
    enum: [ok, degraded, unavailable]
  syscall.io.direction:
    description: The direction of the transfer.
    type: string
    requirement_level: required
    enum: [read, write]
  system.device.name:
    description: The kernel's name for the block device, or else its number. For a filesystem, what was mounted, such as `/dev/vda1`.
    type: string
    requirement_level: required
  system.filesystem.mode:
    description: "`ro` if the host cannot write to the filesystem, also because the kernel has shut it down after an error."
    type: string
    requirement_level: required
    enum: [rw, ro]
  system.filesystem.mountpoint:
    description: Where the host has mounted the filesystem. Of several places, `/` or else the oldest mount of the whole.
    type: string
    requirement_level: required
  system.filesystem.state:
    description: "`free` is what any user may take, and `reserved` what is left for root. Inodes have no `reserved`."
    type: string
    requirement_level: required
    enum: [used, free, reserved]
  system.filesystem.type:
    description: The type of the filesystem, such as `ext4`.
    type: string
    requirement_level: required
  system.memory.linux.slab.state:
    description: Whether the kernel can give the memory back.
    type: string
    requirement_level: required
    enum: [reclaimable, unreclaimable]
  system.memory.state:
    description: The state of the memory.
    type: string
    requirement_level: required
    enum: [used, available]
  system.paging.direction:
    description: Into memory, or out of it.
    type: string
    requirement_level: required
    enum: [in, out]
  system.paging.fault.type:
    description: Whether the fault needed I/O.
    type: string
    requirement_level: required
    enum: [major, minor]
  system.paging.state:
    description: The state of the swap space.
    type: string
    requirement_level: required
    enum: [used, free]
  thread.id:
    description: The thread that the kernel chose.
    type: int
  thread.name:
    description: The thread's `comm`.
    type: string
    requirement_level: required

metrics:
  cgroup.cpu.limit:
    enabled: true
    description: CPU quota.
    extended_documentation: The cgroup's own setting. A cgroup without one has no point.
    stability: development
    unit: "{cpu}"
    sum: {value_type: double, monotonic: false, aggregation_temporality: cumulative}
  cgroup.cpu.periods:
    enabled: true
    description: Quota periods with tasks to run.
    extended_documentation: Of the cgroup's own quota, and only once it has had one.
    stability: development
    unit: "{period}"
    sum: {value_type: int, monotonic: true, aggregation_temporality: cumulative}
  cgroup.cpu.pressure.average:
    enabled: false
    description: Share of time stalled on CPU.
    stability: development
    unit: "1"
    gauge: {value_type: double}
    attributes: [pressure.kind, pressure.window]
  cgroup.cpu.pressure.full_time:
    enabled: true
    description: Time all tasks stalled on CPU.
    stability: development
    unit: s
    sum: {value_type: double, monotonic: true, aggregation_temporality: cumulative}
  cgroup.cpu.pressure.some_time:
    enabled: true
    description: Time some tasks stalled on CPU.
    stability: development
    unit: s
    sum: {value_type: double, monotonic: true, aggregation_temporality: cumulative}
  cgroup.cpu.throttled.periods:
    enabled: true
    description: Periods in which the quota ran out.
    extended_documentation: Of the cgroup's own quota, and only once it has had one.
    stability: development
    unit: "{period}"
    sum: {value_type: int, monotonic: true, aggregation_temporality: cumulative}
  cgroup.cpu.throttled.time:
    enabled: true
    description: Time held back by the quota, summed over CPUs.
    extended_documentation: Of the cgroup's own quota, and only once it has had one.
    stability: development
    unit: s
    sum: {value_type: double, monotonic: true, aggregation_temporality: cumulative}
  cgroup.cpu.time:
    enabled: true
    description: CPU time used.
    stability: development
    unit: s
    sum: {value_type: double, monotonic: true, aggregation_temporality: cumulative}
    attributes: [cpu.mode]
  cgroup.cpu.weight:
    enabled: false
    description: CPU weight.
    extended_documentation: From 1 to 10,000. On v1, 1,024 shares are a weight of 100.
    stability: development
    unit: "{weight}"
    gauge: {value_type: int}
  cgroup.disk.io:
    enabled: true
    description: Bytes moved to and from storage.
    extended_documentation: A sum over its series counts each byte once. Where the io controller is off, and on v1, what the kernel does not count for the cgroup comes from its processes.
    stability: development
    unit: By
    sum: {value_type: int, monotonic: true, aggregation_temporality: cumulative}
    attributes: [cgroup.disk.device, disk.io.direction]
  cgroup.disk.operations:
    enabled: false
    description: Storage operations.
    stability: development
    unit: "{operation}"
    sum: {value_type: int, monotonic: true, aggregation_temporality: cumulative}
    attributes: [system.device.name, disk.io.direction]
  cgroup.filesystem.deleted_file.usage:
    enabled: false
    description: Storage held by deleted open files.
    extended_documentation: Each file counts once, however many descriptors it has. Needs the scan of descriptors.
    stability: development
    unit: By
    gauge: {value_type: int}
  cgroup.filesystem.open_file.count:
    enabled: false
    description: Open regular files.
    extended_documentation: Each file counts once, however many descriptors it has. Needs the scan of descriptors.
    stability: development
    unit: "{file}"
    gauge: {value_type: int}
  cgroup.gpu.memory.usage:
    enabled: true
    description: GPU memory used.
    extended_documentation: The sum over the processes of the subtree. It has no point if the driver does not report the memory of one of them.
    stability: development
    unit: By
    sum: {value_type: int, monotonic: false, aggregation_temporality: cumulative}
    attributes: [hw.id]
  cgroup.gpu.utilization:
    enabled: true
    description: Share of time on the GPU.
    extended_documentation: The sum over the processes of the subtree that the driver has sampled, at most 1. A subtree with none, or with an MPS client that has no sample, has no point.
    stability: development
    unit: "1"
    gauge: {value_type: double}
    attributes: [hw.id, hw.gpu.task]
  cgroup.io.pressure.average:
    enabled: false
    description: Share of time stalled on I/O.
    stability: development
    unit: "1"
    gauge: {value_type: double}
    attributes: [pressure.kind, pressure.window]
  cgroup.io.pressure.full_time:
    enabled: true
    description: Time all tasks stalled on I/O.
    stability: development
    unit: s
    sum: {value_type: double, monotonic: true, aggregation_temporality: cumulative}
  cgroup.io.pressure.some_time:
    enabled: true
    description: Time some tasks stalled on I/O.
    stability: development
    unit: s
    sum: {value_type: double, monotonic: true, aggregation_temporality: cumulative}
  cgroup.irq.pressure.average:
    enabled: false
    description: Share of time stalled on interrupts.
    stability: development
    unit: "1"
    gauge: {value_type: double}
    attributes: [pressure.kind, pressure.window]
  cgroup.irq.pressure.full_time:
    enabled: true
    description: Time all tasks stalled on interrupts.
    stability: development
    unit: s
    sum: {value_type: double, monotonic: true, aggregation_temporality: cumulative}
  cgroup.memory.breakdown:
    enabled: true
    description: Memory charged, by kind.
    extended_documentation: The kinds do not overlap. v1 has no `socket`.
    stability: development
    unit: By
    sum: {value_type: int, monotonic: false, aggregation_temporality: cumulative}
    attributes: [memory.kind]
  cgroup.memory.events:
    enabled: true
    description: Memory events.
    extended_documentation: v1 has only `max` and `oom_kill`. The kernel's `oom_kill` can exceed the number of processes killed.
    stability: development
    unit: "{event}"
    sum: {value_type: int, monotonic: true, aggregation_temporality: cumulative}
    attributes: [cgroup.memory.event]
  cgroup.memory.high:
    enabled: true
    description: Memory above which tasks are throttled.
    extended_documentation: The cgroup's own setting. A cgroup without one has no point. v2 only.
    stability: development
    unit: By
    sum: {value_type: int, monotonic: false, aggregation_temporality: cumulative}
  cgroup.memory.limit:
    enabled: true
    description: Hard memory limit.
    extended_documentation: The cgroup's own limit, not an ancestor's. A cgroup without one has no point.
    stability: development
    unit: By
    sum: {value_type: int, monotonic: false, aggregation_temporality: cumulative}
  cgroup.memory.low:
    enabled: true
    description: Memory protected from reclaim if possible.
    extended_documentation: The cgroup's own setting. A cgroup without one has no point, and nor has one set to `max`. On v1 it is the soft limit.
    stability: development
    unit: By
    sum: {value_type: int, monotonic: false, aggregation_temporality: cumulative}
  cgroup.memory.min:
    enabled: true
    description: Memory protected from reclaim.
    extended_documentation: The cgroup's own setting. A cgroup without one has no point, and nor has one set to `max`. v2 only.
    stability: development
    unit: By
    sum: {value_type: int, monotonic: false, aggregation_temporality: cumulative}
  cgroup.memory.need:
    enabled: true
    description: Memory that was needed to run without stalling, at its highest since the last scrape.
    extended_documentation: An estimate, for workloads and containers. It is what reclaim cannot drop, with what is in swap, and the page cache that is mapped or refaulted. A cgroup that thrashes or is killed may need much more than this says.
    stability: development
    unit: By
    gauge: {value_type: int}
  cgroup.memory.peak:
    enabled: true
    description: Highest memory charged.
    extended_documentation: On v2, from Linux 5.19.
    stability: development
    unit: By
    gauge: {value_type: int}
  cgroup.memory.possible_need:
    enabled: true
    description: The need, with the memory that may be needed too.
    extended_documentation: It adds the cache that is active, or that reclaim has not tested lately. Without samples between scrapes, as for a cgroup with no limit, it also covers the highest usage so far.
    stability: development
    unit: By
    gauge: {value_type: int}
  cgroup.memory.pressure.average:
    enabled: false
    description: Share of time stalled on memory.
    stability: development
    unit: "1"
    gauge: {value_type: double}
    attributes: [pressure.kind, pressure.window]
  cgroup.memory.pressure.full_time:
    enabled: true
    description: Time all tasks stalled on memory.
    stability: development
    unit: s
    sum: {value_type: double, monotonic: true, aggregation_temporality: cumulative}
  cgroup.memory.pressure.some_time:
    enabled: true
    description: Time some tasks stalled on memory.
    stability: development
    unit: s
    sum: {value_type: double, monotonic: true, aggregation_temporality: cumulative}
  cgroup.memory.reclaim.cross_cgroup:
    enabled: true
    description: Reclaim cycles run from outside the cgroup.
    extended_documentation: Belongs to the cgroup that was the target, not to its subtree. Needs BPF, and appears once there has been reclaim.
    stability: development
    unit: "{cycle}"
    sum: {value_type: int, monotonic: true, aggregation_temporality: cumulative}
  # A histogram. mdatagen cannot generate one, so it is declared as its sum and filled in by the receiver.
  cgroup.memory.reclaim.duration:
    enabled: true
    description: Duration of reclaim cycles.
    extended_documentation: Buckets end at 4 µs and each fourfold up to 262,144 µs. Belongs to the cgroup that was the target, not to its subtree. Needs BPF, and appears once there has been reclaim.
    stability: development
    unit: s
    sum: {value_type: double, monotonic: true, aggregation_temporality: cumulative}
  cgroup.memory.reclaim.freed:
    enabled: true
    description: Memory freed by reclaim.
    extended_documentation: Belongs to the cgroup that was the target, not to its subtree. Needs BPF, and appears once there has been reclaim.
    stability: development
    unit: By
    sum: {value_type: int, monotonic: true, aggregation_temporality: cumulative}
  cgroup.memory.refaults:
    enabled: true
    description: Evicted pages that were needed again.
    stability: development
    unit: "{page}"
    sum: {value_type: int, monotonic: true, aggregation_temporality: cumulative}
    attributes: [memory.kind]
  cgroup.memory.scans:
    enabled: false
    description: Pages that reclaim looked at.
    extended_documentation: v2 only.
    stability: development
    unit: "{page}"
    sum: {value_type: int, monotonic: true, aggregation_temporality: cumulative}
  cgroup.memory.steals:
    enabled: false
    description: Pages that reclaim took.
    extended_documentation: v2 only.
    stability: development
    unit: "{page}"
    sum: {value_type: int, monotonic: true, aggregation_temporality: cumulative}
  cgroup.memory.swap.limit:
    enabled: false
    description: Swap limit.
    extended_documentation: The cgroup's own setting. A cgroup without one has no point.
    stability: development
    unit: By
    sum: {value_type: int, monotonic: false, aggregation_temporality: cumulative}
  cgroup.memory.swap.usage:
    enabled: true
    description: Swap used.
    stability: development
    unit: By
    sum: {value_type: int, monotonic: false, aggregation_temporality: cumulative}
  cgroup.memory.time_to_limit:
    enabled: true
    description: Time until the cgroup runs out of memory, if that goes on rising as it has.
    extended_documentation: Present only while an `oom.warning` stands. It needs no logs pipeline.
    stability: development
    unit: s
    gauge: {value_type: double}
  cgroup.memory.usage:
    enabled: true
    description: Memory charged.
    extended_documentation: Includes page cache and kernel memory.
    stability: development
    unit: By
    sum: {value_type: int, monotonic: false, aggregation_temporality: cumulative}
  cgroup.memory.working_set:
    enabled: true
    description: Memory charged, less inactive page cache.
    stability: development
    unit: By
    sum: {value_type: int, monotonic: false, aggregation_temporality: cumulative}
  cgroup.network.connection.count:
    enabled: true
    description: Sockets by transport and state.
    extended_documentation: IPv4 and IPv6, in every network namespace. A state has a point only if the cgroup has had it within ten readings.
    stability: development
    unit: "{connection}"
    sum: {value_type: int, monotonic: false, aggregation_temporality: cumulative}
    attributes: [network.transport, network.connection.state]
  cgroup.network.errors:
    enabled: false
    description: Errors of an interface.
    extended_documentation: Exact, and only for a pod, container or service with a network namespace of its own.
    stability: development
    unit: "{error}"
    sum: {value_type: int, monotonic: true, aggregation_temporality: cumulative}
    attributes: [network.interface.name, network.io.direction]
  cgroup.network.io:
    enabled: true
    description: Bytes through an interface.
    extended_documentation: Exact, and only for a pod, container or service with a network namespace of its own. Without loopback.
    stability: development
    unit: By
    sum: {value_type: int, monotonic: true, aggregation_temporality: cumulative}
    attributes: [network.interface.name, network.io.direction]
  cgroup.network.namespace.tcp.retransmits:
    enabled: true
    description: Retransmitted segments of the network namespace.
    extended_documentation: Exact, and only for a pod, container or service with a network namespace of its own.
    stability: development
    unit: "{segment}"
    sum: {value_type: int, monotonic: true, aggregation_temporality: cumulative}
  cgroup.network.packet.count:
    enabled: false
    description: Packets through an interface.
    extended_documentation: Exact, and only for a pod, container or service with a network namespace of its own.
    stability: development
    unit: "{packet}"
    sum: {value_type: int, monotonic: true, aggregation_temporality: cumulative}
    attributes: [network.interface.name, network.io.direction]
  cgroup.network.packet.dropped:
    enabled: false
    description: Packets dropped by an interface.
    extended_documentation: Exact, and only for a pod, container or service with a network namespace of its own.
    stability: development
    unit: "{packet}"
    sum: {value_type: int, monotonic: true, aggregation_temporality: cumulative}
    attributes: [network.interface.name, network.io.direction]
  cgroup.network.queue.usage:
    enabled: true
    description: Bytes queued in sockets.
    extended_documentation: Below a workload only with `sockets.detail` set to `all`. Unix sockets have only `receive`.
    stability: development
    unit: By
    sum: {value_type: int, monotonic: false, aggregation_temporality: cumulative}
    attributes: [network.transport, network.io.direction]
  cgroup.network.tcp.accept_queue.limit:
    enabled: true
    description: Backlog of a listening port.
    extended_documentation: Of the fullest listener on each port. Below a workload only with `sockets.detail` set to `all`.
    stability: development
    unit: "{connection}"
    gauge: {value_type: int}
    attributes: [network.local.port]
  cgroup.network.tcp.accept_queue.usage:
    enabled: true
    description: Connections waiting to be accepted.
    extended_documentation: Of the fullest listener on each port. Below a workload only with `sockets.detail` set to `all`.
    stability: development
    unit: "{connection}"
    gauge: {value_type: int}
    attributes: [network.local.port]
  cgroup.network.tcp.connection.opened:
    enabled: true
    description: TCP connections that were established.
    extended_documentation: Needs BPF.
    stability: development
    unit: "{connection}"
    sum: {value_type: int, monotonic: true, aggregation_temporality: cumulative}
    attributes: [network.connection.direction]
  cgroup.network.tcp.io:
    enabled: true
    description: Bytes of TCP payload.
    extended_documentation: Of every connection, however short, without headers or retransmissions. Needs BPF.
    stability: development
    unit: By
    sum: {value_type: int, monotonic: true, aggregation_temporality: cumulative}
    attributes: [network.io.direction]
  cgroup.network.tcp.retransmits:
    enabled: true
    description: Retransmitted segments.
    extended_documentation: Of every connection, however short. Needs BPF.
    stability: development
    unit: "{segment}"
    sum: {value_type: int, monotonic: true, aggregation_temporality: cumulative}
  cgroup.network.tcp.round_trip.average:
    enabled: true
    description: Mean round-trip time.
    extended_documentation: Over the smoothed times of established connections. Below a workload only with `sockets.detail` set to `all`.
    stability: development
    unit: s
    gauge: {value_type: double}
  cgroup.network.tcp.round_trip.max:
    enabled: false
    description: Longest round-trip time.
    extended_documentation: Over the smoothed times of established connections. Below a workload only with `sockets.detail` set to `all`.
    stability: development
    unit: s
    gauge: {value_type: double}
  cgroup.network.udp.dropped:
    enabled: true
    description: Datagrams dropped by sockets.
    extended_documentation: Below a workload only with `sockets.detail` set to `all`. What a socket drops between its last reading and its close needs BPF.
    stability: development
    unit: "{datagram}"
    sum: {value_type: int, monotonic: true, aggregation_temporality: cumulative}
  cgroup.oom.evictions:
    enabled: true
    description: Evictions of a pod for memory.
    extended_documentation: Only an evicted pod has it. It starts at 0, is then 1, and stays for a day after the backend has first accepted it, or until the collector restarts. Of those that were accepted, the latest 256 are kept. It needs no logs pipeline.
    stability: development
    unit: "{eviction}"
    sum: {value_type: int, monotonic: true, aggregation_temporality: cumulative}
  cgroup.oom.kills:
    enabled: true
    description: Processes killed for lack of memory.
    extended_documentation: Counts from the start of the collector, with the kills that it recovers. It is 0 for every live cgroup, and stays for five minutes after its cgroup is gone.
    stability: development
    unit: "{kill}"
    sum: {value_type: int, monotonic: true, aggregation_temporality: cumulative}
  cgroup.oom.recent_kills:
    enabled: true
    description: Kills that are new to the backend, for alerts.
    extended_documentation: A kill counts until five minutes after the backend has first accepted it, so it outlasts an outage and, with a state directory, a restart. There is no point without one, or with `cgroup.oom.kills` off.
    stability: development
    unit: "{kill}"
    gauge: {value_type: int}
  cgroup.paging.faults:
    enabled: false
    description: Page faults.
    stability: development
    unit: "{fault}"
    sum: {value_type: int, monotonic: true, aggregation_temporality: cumulative}
    attributes: [system.paging.fault.type]
  cgroup.pids.count:
    enabled: true
    description: Processes and threads.
    stability: development
    unit: "{thread}"
    sum: {value_type: int, monotonic: false, aggregation_temporality: cumulative}
  cgroup.pids.limit:
    enabled: true
    description: Limit on processes and threads.
    extended_documentation: The cgroup's own setting. A cgroup without one has no point.
    stability: development
    unit: "{thread}"
    sum: {value_type: int, monotonic: false, aggregation_temporality: cumulative}
  cgroup.pressure.culprits:
    enabled: true
    description: The number of culprits of a workload's present stall.
    extended_documentation: It tells a victim from an aggressor or a workload that stalls itself, which have no point. It comes from the default episodes of `pressure.stall`, so it needs a logs pipeline.
    stability: development
    unit: "{culprit}"
    gauge: {value_type: int}
    attributes: [pressure.resource]
  hw.energy:
    enabled: true
    description: Energy consumed.
    extended_documentation: Since the driver was loaded.
    stability: development
    unit: J
    sum: {value_type: double, monotonic: true, aggregation_temporality: cumulative}
    attributes: [hw.id, hw.model, hw.pci.address, hw.driver_version, hw.type]
  hw.errors:
    enabled: true
    description: ECC errors in GPU memory.
    extended_documentation: Since the driver last set the GPU up.
    stability: development
    unit: "{error}"
    sum: {value_type: int, monotonic: true, aggregation_temporality: cumulative}
    attributes: [hw.id, hw.model, hw.pci.address, hw.driver_version, hw.type, error.type]
  hw.gpu.clock.frequency:
    enabled: true
    description: Clock frequency.
    stability: development
    unit: Hz
    gauge: {value_type: int}
    attributes: [hw.id, hw.model, hw.pci.address, hw.driver_version, hw.gpu.clock.domain]
  hw.gpu.io:
    enabled: true
    description: Bytes moved over PCIe, estimated.
    extended_documentation: Each scrape measures the throughput for 20 ms, and counts it for the time since the scrape before.
    stability: development
    unit: By
    sum: {value_type: int, monotonic: true, aggregation_temporality: cumulative}
    attributes: [hw.id, hw.model, hw.pci.address, hw.driver_version, network.io.direction]
  hw.gpu.memory.limit:
    enabled: true
    description: Size of GPU memory.
    stability: development
    unit: By
    sum: {value_type: int, monotonic: false, aggregation_temporality: cumulative}
    attributes: [hw.id, hw.model, hw.pci.address, hw.driver_version]
  hw.gpu.memory.usage:
    enabled: true
    description: GPU memory used.
    extended_documentation: Leaves out what the driver reserves for itself, where the driver reports that apart.
    stability: development
    unit: By
    sum: {value_type: int, monotonic: false, aggregation_temporality: cumulative}
    attributes: [hw.id, hw.model, hw.pci.address, hw.driver_version]
  hw.gpu.mig.memory.limit:
    enabled: true
    description: Size of a MIG instance's memory.
    stability: development
    unit: By
    sum: {value_type: int, monotonic: false, aggregation_temporality: cumulative}
    attributes: [hw.id, hw.model, hw.parent, hw.gpu.mig.instance.id]
  hw.gpu.mig.memory.usage:
    enabled: true
    description: Memory used in a MIG instance.
    stability: development
    unit: By
    sum: {value_type: int, monotonic: false, aggregation_temporality: cumulative}
    attributes: [hw.id, hw.model, hw.parent, hw.gpu.mig.instance.id]
  hw.gpu.power.limit:
    enabled: true
    description: Power limit in force.
    stability: development
    unit: W
    gauge: {value_type: double}
    attributes: [hw.id, hw.model, hw.pci.address, hw.driver_version]
  hw.gpu.throttle.status:
    enabled: true
    description: 1 while the reason holds the clocks down, else 0.
    stability: development
    unit: "{status}"
    gauge: {value_type: int}
    attributes: [hw.id, hw.model, hw.pci.address, hw.driver_version, hw.gpu.throttle.reason]
  hw.gpu.utilization:
    enabled: true
    description: Share of time the GPU was busy.
    stability: development
    unit: "1"
    gauge: {value_type: double}
    attributes: [hw.id, hw.model, hw.pci.address, hw.driver_version, hw.gpu.task]
  hw.network.up:
    enabled: true
    description: 1 if an interface's link is up, else 0.
    stability: development
    unit: "1"
    sum: {value_type: int, monotonic: false, aggregation_temporality: cumulative}
    attributes: [hw.id, network.interface.name, network.interface.kind]
  hw.power:
    enabled: true
    description: Power drawn.
    stability: development
    unit: W
    gauge: {value_type: double}
    attributes: [hw.id, hw.model, hw.pci.address, hw.driver_version, hw.type]
  hw.status:
    enabled: true
    description: 1 for the state that the GPU is in, else 0.
    stability: development
    unit: "1"
    sum: {value_type: int, monotonic: false, aggregation_temporality: cumulative}
    attributes: [hw.id, hw.model, hw.pci.address, hw.driver_version, hw.type, hw.state]
  hw.temperature:
    enabled: true
    description: Temperature.
    stability: development
    unit: Cel
    gauge: {value_type: double}
    attributes: [hw.id, hw.model, hw.pci.address, hw.driver_version, hw.sensor_location]
  k8s.node.memory.available:
    enabled: true
    description: The node's memory less its working set. This is the `memory.available` by which the kubelet evicts.
    extended_documentation: Only on a Kubernetes node. It is without the pool of huge pages where the kubelet's is, as from Kubernetes 1.37.
    stability: development
    unit: By
    sum: {value_type: int, monotonic: false, aggregation_temporality: cumulative}
  k8s.node.memory.eviction_threshold:
    enabled: true
    description: The `k8s.node.memory.available` below which the kubelet evicts pods, the higher of its hard and soft thresholds.
    extended_documentation: Absent where the kubelet has none, or its configuration cannot be read.
    stability: development
    unit: By
    sum: {value_type: int, monotonic: false, aggregation_temporality: cumulative}
  k8s.node.memory.working_set:
    enabled: true
    description: The node's working set, as the kubelet counts it.
    extended_documentation: Only on a Kubernetes node. It is the anonymous memory and the page cache, without inactive file pages. Kernel memory is not in it.
    stability: development
    unit: By
    sum: {value_type: int, monotonic: false, aggregation_temporality: cumulative}
  kernelwatch.dropped:
    enabled: true
    description: What was lost or left out.
    extended_documentation: The counts of `records` and `points` that the backend refused are there from the start. Any other series begins with its first drop. docs/sources.md lists the items.
    stability: development
    unit: "{item}"
    sum: {value_type: int, monotonic: true, aggregation_temporality: cumulative}
    attributes: [source, item, reason]
  kernelwatch.recently_lost:
    enabled: true
    description: Losses that are new to the backend, for alerts.
    extended_documentation: It has the items `kills`, `evictions`, `records`, `points`, `kernel_log` and `state_files` of `kernelwatch.dropped`. A loss counts until 15 minutes after the backend has first accepted it, so it outlasts an outage and, with a state directory, a restart. There is no point without one.
    stability: development
    unit: "{item}"
    gauge: {value_type: int}
    attributes: [source, item, reason]
  kernelwatch.source.info:
    enabled: true
    description: Always 1; gives the backend and the reason for the state.
    stability: development
    unit: "{source}"
    gauge: {value_type: int}
    attributes: [source, backend, reason]
  kernelwatch.source.status:
    enabled: true
    description: 1 for the state that a source is in, else 0.
    stability: development
    unit: "{status}"
    gauge: {value_type: int}
    attributes: [source, state]
  process.context_switches:
    enabled: false
    description: Context switches.
    extended_documentation: Covers all threads. Through /proc, those of a thread after its last scrape are missed.
    stability: development
    unit: "{context_switch}"
    sum: {value_type: int, monotonic: true, aggregation_temporality: cumulative}
    attributes: [process.context_switch.type]
  process.cpu.run_queue.time:
    enabled: false
    description: Time spent waiting for a CPU.
    extended_documentation: Summed over threads. The wait of a thread after its last scrape is missed. Needs CONFIG_SCHED_INFO.
    stability: development
    unit: s
    sum: {value_type: double, monotonic: true, aggregation_temporality: cumulative}
  process.cpu.time:
    enabled: true
    description: CPU time used.
    extended_documentation: Covers all threads, and no children.
    stability: development
    unit: s
    sum: {value_type: double, monotonic: true, aggregation_temporality: cumulative}
    attributes: [cpu.mode]
  process.disk.io:
    enabled: true
    description: Bytes moved to and from storage.
    extended_documentation: A write counts once it is no longer dirty, and not if it is deleted before. The kernel adds the bytes of a child when the process reaps it.
    stability: development
    unit: By
    sum: {value_type: int, monotonic: true, aggregation_temporality: cumulative}
    attributes: [disk.io.direction]
  process.filesystem.deleted_file.usage:
    enabled: false
    description: Storage held by deleted open files.
    extended_documentation: Each file counts once, however many descriptors it has. Needs the scan of descriptors.
    stability: development
    unit: By
    gauge: {value_type: int}
  process.filesystem.lock.count:
    enabled: false
    description: File locks held.
    extended_documentation: Without the locks of open file descriptions, which belong to no process.
    stability: development
    unit: "{lock}"
    sum: {value_type: int, monotonic: false, aggregation_temporality: cumulative}
    attributes: [file.lock.mechanism, file.lock.mode, file.lock.type]
  process.filesystem.lock.waiter.count:
    enabled: false
    description: Requests waiting for a file lock.
    extended_documentation: Without the locks of open file descriptions, which belong to no process.
    stability: development
    unit: "{request}"
    sum: {value_type: int, monotonic: false, aggregation_temporality: cumulative}
    attributes: [file.lock.mechanism, file.lock.mode, file.lock.type, file.lock.holder.pid]
  process.filesystem.open_file.count:
    enabled: false
    description: Open regular files.
    extended_documentation: Each file counts once, however many descriptors it has. Needs the scan of descriptors.
    stability: development
    unit: "{file}"
    gauge: {value_type: int}
  process.gpu.memory.usage:
    enabled: true
    description: GPU memory used.
    stability: development
    unit: By
    sum: {value_type: int, monotonic: false, aggregation_temporality: cumulative}
    attributes: [hw.id]
  process.gpu.utilization:
    enabled: true
    description: Share of time on the GPU.
    extended_documentation: Since the scrape before. There is no point without a sample from the driver, as for an idle process, under MPS or in MIG mode.
    stability: development
    unit: "1"
    gauge: {value_type: double}
    attributes: [hw.id, hw.gpu.task]
  process.memory.proportional.breakdown:
    enabled: false
    description: Proportional set size, by kind.
    extended_documentation: Has `anon`, `file` and `shmem`. Read on `processes.detail_budget`, for the 64 largest processes that have series.
    stability: development
    unit: By
    sum: {value_type: int, monotonic: false, aggregation_temporality: cumulative}
    attributes: [memory.kind]
  process.memory.proportional.usage:
    enabled: false
    description: Proportional set size.
    extended_documentation: Each shared page is divided among those that map it. Read on `processes.detail_budget`, for the 64 largest processes that have series.
    stability: development
    unit: By
    sum: {value_type: int, monotonic: false, aggregation_temporality: cumulative}
  process.memory.swap.usage:
    enabled: false
    description: Memory swapped out.
    extended_documentation: Read on `processes.detail_budget`, for the 64 largest processes that have series.
    stability: development
    unit: By
    sum: {value_type: int, monotonic: false, aggregation_temporality: cumulative}
  process.memory.usage:
    enabled: true
    description: Resident memory.
    extended_documentation: VmRSS, in which shared pages count in full. Without hugetlbfs pages.
    stability: development
    unit: By
    sum: {value_type: int, monotonic: false, aggregation_temporality: cumulative}
  process.memory.virtual:
    enabled: true
    description: Size of the address space.
    stability: development
    unit: By
    sum: {value_type: int, monotonic: false, aggregation_temporality: cumulative}
  process.network.connection.count:
    enabled: false
    description: TCP connections.
    extended_documentation: Without listeners. A shared socket counts for its oldest holder. Needs the scan of descriptors.
    stability: development
    unit: "{connection}"
    sum: {value_type: int, monotonic: false, aggregation_temporality: cumulative}
    attributes: [network.transport, network.peer.locality]
  process.network.tcp.io:
    enabled: false
    description: TCP bytes, sampled.
    extended_documentation: Sampled from the sockets that are open at each reading, so it misses short connections. Needs the scan of descriptors.
    stability: development
    unit: By
    sum: {value_type: int, monotonic: true, aggregation_temporality: cumulative}
    attributes: [network.io.direction, network.peer.locality]
  process.oom.score:
    enabled: false
    description: The kernel's ranking for an OOM kill.
    extended_documentation: Read on `processes.detail_budget`.
    stability: development
    unit: "{score}"
    gauge: {value_type: int}
  process.oom.score_adj:
    enabled: false
    description: Adjustment of the OOM score.
    extended_documentation: Read on `processes.detail_budget`.
    stability: development
    unit: "{score}"
    gauge: {value_type: int}
  process.paging.faults:
    enabled: false
    description: Page faults.
    stability: development
    unit: "{fault}"
    sum: {value_type: int, monotonic: true, aggregation_temporality: cumulative}
    attributes: [system.paging.fault.type]
  process.scheduling.info:
    enabled: false
    description: Always 1; gives the main thread's policy.
    stability: development
    unit: "{process}"
    gauge: {value_type: int}
    attributes: [process.scheduling.policy]
  process.scheduling.last_cpu:
    enabled: false
    description: CPU that the main thread last ran on.
    stability: development
    unit: "{cpu}"
    gauge: {value_type: int}
  process.scheduling.nice:
    enabled: false
    description: Nice value of the main thread.
    stability: development
    unit: "{nice}"
    gauge: {value_type: int}
  process.scheduling.priority:
    enabled: false
    description: Priority of the main thread.
    extended_documentation: As in /proc and top. It is 20 plus the nice value, or below 0 for real-time policies.
    stability: development
    unit: "{priority}"
    gauge: {value_type: int}
  process.status:
    enabled: false
    description: 1 for the state that the process is in, else 0.
    stability: development
    unit: "{status}"
    gauge: {value_type: int}
    attributes: [process.state]
  process.syscall.io:
    enabled: false
    description: Bytes passed through read and write calls.
    extended_documentation: Includes pipes, sockets and page cache. The kernel adds the bytes of a child when the process reaps it.
    stability: development
    unit: By
    sum: {value_type: int, monotonic: true, aggregation_temporality: cumulative}
    attributes: [syscall.io.direction]
  process.thread.count:
    enabled: false
    description: Threads.
    stability: development
    unit: "{thread}"
    sum: {value_type: int, monotonic: false, aggregation_temporality: cumulative}
  process.thread.cpu.time:
    enabled: false
    description: CPU time used, by thread name.
    extended_documentation: Read on `processes.detail_budget`. Past 32 names, threads count as `other`.
    stability: development
    unit: s
    sum: {value_type: double, monotonic: true, aggregation_temporality: cumulative}
    attributes: [thread.name, cpu.mode]
  process.unix.file_descriptor.count:
    enabled: false
    description: Open file descriptors.
    stability: development
    unit: "{file_descriptor}"
    sum: {value_type: int, monotonic: false, aggregation_temporality: cumulative}
  process.unix.file_descriptor.limit:
    enabled: false
    description: Soft limit on file descriptors.
    stability: development
    unit: "{file_descriptor}"
    sum: {value_type: int, monotonic: false, aggregation_temporality: cumulative}
  process.uptime:
    enabled: false
    description: Time since the process was created.
    stability: development
    unit: s
    gauge: {value_type: double}
  process_set.context_switches:
    enabled: false
    description: Context switches.
    extended_documentation: Covers all threads. Through /proc, those of a thread after its last scrape are missed.
    stability: development
    unit: "{context_switch}"
    sum: {value_type: int, monotonic: true, aggregation_temporality: cumulative}
    attributes: [process.context_switch.type]
  process_set.cpu.run_queue.time:
    enabled: false
    description: Time spent waiting for a CPU.
    extended_documentation: Summed over threads. The wait of a thread after its last scrape is missed. Needs CONFIG_SCHED_INFO.
    stability: development
    unit: s
    sum: {value_type: double, monotonic: true, aggregation_temporality: cumulative}
  process_set.cpu.time:
    enabled: true
    description: CPU time used.
    extended_documentation: Counts from when the set was first seen. Through /proc, time that a member uses after its last scrape is missed.
    stability: development
    unit: s
    sum: {value_type: double, monotonic: true, aggregation_temporality: cumulative}
    attributes: [cpu.mode]
  process_set.disk.io:
    enabled: true
    description: Bytes moved to and from storage.
    extended_documentation: A write counts once it is no longer dirty, and not if it is deleted before. A reaped child counts in its own set only.
    stability: development
    unit: By
    sum: {value_type: int, monotonic: true, aggregation_temporality: cumulative}
    attributes: [disk.io.direction]
  process_set.filesystem.deleted_file.usage:
    enabled: false
    description: Storage held by deleted open files.
    extended_documentation: Each file counts once, however many descriptors it has. Needs the scan of descriptors.
    stability: development
    unit: By
    gauge: {value_type: int}
  process_set.filesystem.lock.count:
    enabled: false
    description: File locks held.
    extended_documentation: Without the locks of open file descriptions, which belong to no process.
    stability: development
    unit: "{lock}"
    sum: {value_type: int, monotonic: false, aggregation_temporality: cumulative}
    attributes: [file.lock.mechanism, file.lock.mode, file.lock.type]
  process_set.filesystem.lock.waiter.count:
    enabled: false
    description: Requests waiting for a file lock.
    extended_documentation: Without the locks of open file descriptions, which belong to no process.
    stability: development
    unit: "{request}"
    sum: {value_type: int, monotonic: false, aggregation_temporality: cumulative}
    attributes: [file.lock.mechanism, file.lock.mode, file.lock.type, file.lock.holder.cgroup.path, file.lock.holder.process_set.name]
  process_set.filesystem.open_file.count:
    enabled: false
    description: Open regular files.
    extended_documentation: Each file counts once, however many descriptors it has. Needs the scan of descriptors.
    stability: development
    unit: "{file}"
    gauge: {value_type: int}
  process_set.memory.usage:
    enabled: true
    description: Resident memory, with each shared page divided among the processes that map it.
    extended_documentation: The sum of the members' proportional set sizes, estimated from counters and corrected from page tables where that is cheap. Without hugetlbfs pages.
    stability: development
    unit: By
    sum: {value_type: int, monotonic: false, aggregation_temporality: cumulative}
  process_set.memory.virtual:
    enabled: false
    description: Size of the address spaces.
    stability: development
    unit: By
    sum: {value_type: int, monotonic: false, aggregation_temporality: cumulative}
  process_set.network.connection.count:
    enabled: false
    description: TCP connections.
    extended_documentation: Without listeners. A shared socket counts for its oldest holder. Needs the scan of descriptors.
    stability: development
    unit: "{connection}"
    sum: {value_type: int, monotonic: false, aggregation_temporality: cumulative}
    attributes: [network.transport, network.peer.locality]
  process_set.network.tcp.io:
    enabled: false
    description: TCP bytes, sampled.
    extended_documentation: Sampled from the sockets that are open at each reading, so it misses short connections. Needs the scan of descriptors.
    stability: development
    unit: By
    sum: {value_type: int, monotonic: true, aggregation_temporality: cumulative}
    attributes: [network.io.direction, network.peer.locality]
  process_set.paging.faults:
    enabled: false
    description: Page faults.
    stability: development
    unit: "{fault}"
    sum: {value_type: int, monotonic: true, aggregation_temporality: cumulative}
    attributes: [system.paging.fault.type]
  process_set.peer.count:
    enabled: false
    description: Connections and pipes to another set.
    extended_documentation: Each end has a point. Needs the scan of descriptors.
    stability: development
    unit: "{connection}"
    sum: {value_type: int, monotonic: false, aggregation_temporality: cumulative}
    attributes: [network.transport, peer.role, peer.cgroup.path, peer.process_set.name]
  process_set.process.count:
    enabled: true
    description: Processes in the set.
    stability: development
    unit: "{process}"
    sum: {value_type: int, monotonic: false, aggregation_temporality: cumulative}
  process_set.process.created:
    enabled: false
    description: Processes that started in the set.
    extended_documentation: A process counts where it is first seen, at a scrape or at its exit. Needs BPF or the proc connector.
    stability: development
    unit: "{process}"
    sum: {value_type: int, monotonic: true, aggregation_temporality: cumulative}
  process_set.process.exited:
    enabled: false
    description: Processes that ended in the set.
    extended_documentation: Needs BPF or the proc connector.
    stability: development
    unit: "{process}"
    sum: {value_type: int, monotonic: true, aggregation_temporality: cumulative}
  process_set.syscall.io:
    enabled: false
    description: Bytes passed through read and write calls.
    extended_documentation: Includes pipes, sockets and page cache. A reaped child counts in its own set only.
    stability: development
    unit: By
    sum: {value_type: int, monotonic: true, aggregation_temporality: cumulative}
    attributes: [syscall.io.direction]
  process_set.thread.count:
    enabled: false
    description: Threads.
    stability: development
    unit: "{thread}"
    sum: {value_type: int, monotonic: false, aggregation_temporality: cumulative}
  process_set.unix.file_descriptor.count:
    enabled: false
    description: Open file descriptors.
    stability: development
    unit: "{file_descriptor}"
    sum: {value_type: int, monotonic: false, aggregation_temporality: cumulative}
  system.cpu.frequency:
    enabled: true
    description: CPU frequency.
    extended_documentation: What cpufreq says. Most virtual machines have none.
    stability: development
    unit: Hz
    gauge: {value_type: int}
    attributes: [cpu.logical_number, cpu.core.kind]
  system.cpu.linux.interrupt.info:
    enabled: false
    description: Always 1; gives the CPUs of an interrupt.
    stability: development
    unit: "{interrupt}"
    gauge: {value_type: int}
    attributes: [interrupt.id, interrupt.affinity]
  system.cpu.linux.interrupts:
    enabled: false
    description: Hardware interrupts.
    extended_documentation: Those that never came are left out.
    stability: development
    unit: "{interrupt}"
    sum: {value_type: int, monotonic: true, aggregation_temporality: cumulative}
    attributes: [interrupt.id, interrupt.description, cpu.logical_number]
  system.cpu.linux.pressure.average:
    enabled: true
    description: Share of time stalled on CPU.
    stability: development
    unit: "1"
    gauge: {value_type: double}
    attributes: [pressure.kind, pressure.window]
  system.cpu.linux.pressure.some_time:
    enabled: true
    description: Time some tasks stalled on CPU.
    stability: development
    unit: s
    sum: {value_type: double, monotonic: true, aggregation_temporality: cumulative}
  system.cpu.linux.run_queue.time:
    enabled: true
    description: Time that runnable tasks waited for a CPU.
    extended_documentation: Summed over tasks. Needs CONFIG_SCHEDSTATS.
    stability: development
    unit: s
    sum: {value_type: double, monotonic: true, aggregation_temporality: cumulative}
    attributes: [cpu.logical_number]
  system.cpu.linux.softirqs:
    enabled: false
    description: Software interrupts.
    stability: development
    unit: "{interrupt}"
    sum: {value_type: int, monotonic: true, aggregation_temporality: cumulative}
    attributes: [interrupt.id, cpu.logical_number]
  system.cpu.load_average.15m:
    enabled: true
    description: Load average over 15 minutes.
    extended_documentation: Threads that run, wait for a CPU or sleep uninterruptibly.
    stability: development
    unit: "{thread}"
    gauge: {value_type: double}
  system.cpu.load_average.1m:
    enabled: true
    description: Load average over 1 minute.
    extended_documentation: Threads that run, wait for a CPU or sleep uninterruptibly.
    stability: development
    unit: "{thread}"
    gauge: {value_type: double}
  system.cpu.load_average.5m:
    enabled: true
    description: Load average over 5 minutes.
    extended_documentation: Threads that run, wait for a CPU or sleep uninterruptibly.
    stability: development
    unit: "{thread}"
    gauge: {value_type: double}
  system.cpu.logical.count:
    enabled: true
    description: CPUs online.
    stability: development
    unit: "{cpu}"
    sum: {value_type: int, monotonic: false, aggregation_temporality: cumulative}
    attributes: [cpu.core.kind]
  system.cpu.time:
    enabled: true
    description: CPU time.
    extended_documentation: Guest time is part of `user` and `nice`.
    stability: development
    unit: s
    sum: {value_type: double, monotonic: true, aggregation_temporality: cumulative}
    attributes: [cpu.mode, cpu.logical_number]
  system.disk.io:
    enabled: true
    description: Bytes moved to and from a disk.
    extended_documentation: Only the devices at the bottom of each stack are reported, so a sum counts each transfer once.
    stability: development
    unit: By
    sum: {value_type: int, monotonic: true, aggregation_temporality: cumulative}
    attributes: [system.device.name, disk.io.direction]
  system.disk.io_time:
    enabled: true
    description: Time in which a disk had work.
    extended_documentation: A disk that works in parallel may have room left when it is busy all the time.
    stability: development
    unit: s
    sum: {value_type: double, monotonic: true, aggregation_temporality: cumulative}
    attributes: [system.device.name]
  system.disk.operation_time:
    enabled: true
    description: The sum of the operations' durations.
    extended_documentation: Its rate over that of `system.disk.operations` is the mean latency, with the wait in the queue.
    stability: development
    unit: s
    sum: {value_type: double, monotonic: true, aggregation_temporality: cumulative}
    attributes: [system.device.name, disk.io.direction]
  system.disk.operations:
    enabled: true
    description: Completed disk operations.
    stability: development
    unit: "{operation}"
    sum: {value_type: int, monotonic: true, aggregation_temporality: cumulative}
    attributes: [system.device.name, disk.io.direction]
  system.filesystem.deleted_file.usage:
    enabled: false
    description: Storage held by deleted open files.
    extended_documentation: Each file counts once, however many descriptors it has. Needs the scan of descriptors.
    stability: development
    unit: By
    gauge: {value_type: int}
  system.filesystem.inodes.usage:
    enabled: true
    description: Inodes by state.
    extended_documentation: Absent where the filesystem has no fixed number, as on btrfs.
    stability: development
    unit: "{inode}"
    sum: {value_type: int, monotonic: false, aggregation_temporality: cumulative}
    attributes: [system.device.name, system.filesystem.mountpoint, system.filesystem.type, system.filesystem.mode, system.filesystem.state]
  system.filesystem.limit:
    enabled: true
    description: The size of a filesystem.
    stability: development
    unit: By
    sum: {value_type: int, monotonic: false, aggregation_temporality: cumulative}
    attributes: [system.device.name, system.filesystem.mountpoint, system.filesystem.type, system.filesystem.mode]
  system.filesystem.lock.count:
    enabled: false
    description: File locks held.
    stability: development
    unit: "{lock}"
    sum: {value_type: int, monotonic: false, aggregation_temporality: cumulative}
    attributes: [file.lock.mechanism, file.lock.mode, file.lock.type]
  system.filesystem.lock.waiter.count:
    enabled: false
    description: Requests waiting for a file lock.
    stability: development
    unit: "{request}"
    sum: {value_type: int, monotonic: false, aggregation_temporality: cumulative}
    attributes: [file.lock.mechanism, file.lock.mode, file.lock.type]
  system.filesystem.open_file.count:
    enabled: false
    description: Open regular files.
    extended_documentation: Each file counts once, however many descriptors it has. Needs the scan of descriptors.
    stability: development
    unit: "{file}"
    gauge: {value_type: int}
  system.filesystem.usage:
    enabled: true
    description: Filesystem space by state.
    extended_documentation: The states add up to `system.filesystem.limit`. `df` shows `used` over the sum of `used` and `free`.
    stability: development
    unit: By
    sum: {value_type: int, monotonic: false, aggregation_temporality: cumulative}
    attributes: [system.device.name, system.filesystem.mountpoint, system.filesystem.type, system.filesystem.mode, system.filesystem.state]
  system.io.linux.pressure.average:
    enabled: true
    description: Share of time stalled on I/O.
    stability: development
    unit: "1"
    gauge: {value_type: double}
    attributes: [pressure.kind, pressure.window]
  system.io.linux.pressure.full_time:
    enabled: true
    description: Time all tasks stalled on I/O.
    stability: development
    unit: s
    sum: {value_type: double, monotonic: true, aggregation_temporality: cumulative}
  system.io.linux.pressure.some_time:
    enabled: true
    description: Time some tasks stalled on I/O.
    stability: development
    unit: s
    sum: {value_type: double, monotonic: true, aggregation_temporality: cumulative}
  system.irq.linux.pressure.average:
    enabled: true
    description: Share of time stalled on interrupts.
    stability: development
    unit: "1"
    gauge: {value_type: double}
    attributes: [pressure.kind, pressure.window]
  system.irq.linux.pressure.full_time:
    enabled: true
    description: Time all tasks stalled on interrupts.
    stability: development
    unit: s
    sum: {value_type: double, monotonic: true, aggregation_temporality: cumulative}
  system.memory.limit:
    enabled: true
    description: Total memory.
    stability: development
    unit: By
    sum: {value_type: int, monotonic: false, aggregation_temporality: cumulative}
  system.memory.linux.allocation_stalls:
    enabled: true
    description: Allocations that entered direct reclaim.
    stability: development
    unit: "{stall}"
    sum: {value_type: int, monotonic: true, aggregation_temporality: cumulative}
  system.memory.linux.available:
    enabled: true
    description: Memory available without swapping.
    stability: development
    unit: By
    sum: {value_type: int, monotonic: false, aggregation_temporality: cumulative}
  system.memory.linux.free:
    enabled: true
    description: Memory that holds nothing, not even cache.
    stability: development
    unit: By
    sum: {value_type: int, monotonic: false, aggregation_temporality: cumulative}
  system.memory.linux.oom.kernel_count:
    enabled: true
    description: The kernel's count of OOM kills.
    extended_documentation: Counts from boot, and can exceed the number of processes killed.
    stability: development
    unit: "{kill}"
    sum: {value_type: int, monotonic: true, aggregation_temporality: cumulative}
  system.memory.linux.oom.kills:
    enabled: true
    description: Processes killed for lack of memory.
    extended_documentation: Counts from the start of the collector, with the kills that it recovers, for limits of cgroups as well as for the host. `oom.include` and `oom.exclude` apply.
    stability: development
    unit: "{kill}"
    sum: {value_type: int, monotonic: true, aggregation_temporality: cumulative}
  system.memory.linux.oom.recent_kills:
    enabled: true
    description: Kills that are new to the backend, for alerts.
    extended_documentation: A kill counts until five minutes after the backend has first accepted it, so it outlasts an outage and, with a state directory, a restart. There is no point without one, or with `system.memory.linux.oom.kills` off.
    stability: development
    unit: "{kill}"
    gauge: {value_type: int}
  system.memory.linux.page_cache:
    enabled: true
    description: Memory in the page cache.
    extended_documentation: Buffers and Cached of /proc/meminfo. It includes `system.memory.linux.shared`.
    stability: development
    unit: By
    sum: {value_type: int, monotonic: false, aggregation_temporality: cumulative}
  system.memory.linux.pressure.average:
    enabled: true
    description: Share of time stalled on memory.
    stability: development
    unit: "1"
    gauge: {value_type: double}
    attributes: [pressure.kind, pressure.window]
  system.memory.linux.pressure.full_time:
    enabled: true
    description: Time all tasks stalled on memory.
    stability: development
    unit: s
    sum: {value_type: double, monotonic: true, aggregation_temporality: cumulative}
  system.memory.linux.pressure.some_time:
    enabled: true
    description: Time some tasks stalled on memory.
    stability: development
    unit: s
    sum: {value_type: double, monotonic: true, aggregation_temporality: cumulative}
  # A histogram. mdatagen cannot generate one, so it is declared as its sum and filled in by the receiver.
  system.memory.linux.reclaim.duration:
    enabled: true
    description: Duration of direct reclaim cycles.
    extended_documentation: Buckets end at 4 µs and each fourfold up to 262,144 µs. Needs BPF, and appears once there has been reclaim.
    stability: development
    unit: s
    sum: {value_type: double, monotonic: true, aggregation_temporality: cumulative}
  system.memory.linux.reclaim.freed:
    enabled: true
    description: Memory freed by direct reclaim.
    extended_documentation: Needs BPF, and appears once there has been reclaim.
    stability: development
    unit: By
    sum: {value_type: int, monotonic: true, aggregation_temporality: cumulative}
  system.memory.linux.refaults:
    enabled: true
    description: Evicted pages that were needed again.
    stability: development
    unit: "{page}"
    sum: {value_type: int, monotonic: true, aggregation_temporality: cumulative}
    attributes: [memory.kind]
  system.memory.linux.scans:
    enabled: true
    description: Pages that reclaim looked at.
    extended_documentation: Leaves out reclaim for the limits of cgroups.
    stability: development
    unit: "{page}"
    sum: {value_type: int, monotonic: true, aggregation_temporality: cumulative}
    attributes: [memory.reclaimer]
  system.memory.linux.shared:
    enabled: true
    description: Memory in tmpfs and shared memory.
    stability: development
    unit: By
    sum: {value_type: int, monotonic: false, aggregation_temporality: cumulative}
  system.memory.linux.slab.usage:
    enabled: true
    description: Memory in the kernel's caches of objects.
    stability: development
    unit: By
    sum: {value_type: int, monotonic: false, aggregation_temporality: cumulative}
    attributes: [system.memory.linux.slab.state]
  system.memory.linux.steals:
    enabled: true
    description: Pages that reclaim took.
    extended_documentation: Leaves out reclaim for the limits of cgroups.
    stability: development
    unit: "{page}"
    sum: {value_type: int, monotonic: true, aggregation_temporality: cumulative}
    attributes: [memory.reclaimer]
  system.memory.linux.time_to_limit:
    enabled: true
    description: Time until the host runs out of memory and swap, if their use goes on rising as it has.
    extended_documentation: Present only while an `oom.warning` stands. It needs no logs pipeline.
    stability: development
    unit: s
    gauge: {value_type: double}
  system.memory.usage:
    enabled: true
    description: Memory by state.
    extended_documentation: The states add up to `system.memory.limit`. Page cache, slab and ZFS's ARC are `available` as far as the kernel can drop them.
    stability: development
    unit: By
    sum: {value_type: int, monotonic: false, aggregation_temporality: cumulative}
    attributes: [system.memory.state]
  system.network.connection.count:
    enabled: true
    description: Sockets by transport and state.
    extended_documentation: IPv4 and IPv6, in every network namespace.
    stability: development
    unit: "{connection}"
    sum: {value_type: int, monotonic: false, aggregation_temporality: cumulative}
    attributes: [network.transport, network.connection.state]
  system.network.conntrack.count:
    enabled: true
    description: Connections that netfilter tracks.
    extended_documentation: In the host's network namespace. Needs nf_conntrack.
    stability: development
    unit: "{entry}"
    sum: {value_type: int, monotonic: false, aggregation_temporality: cumulative}
  system.network.conntrack.max:
    enabled: true
    description: The most connections that netfilter can track.
    extended_documentation: Needs nf_conntrack. No limit gives no point.
    stability: development
    unit: "{entry}"
    sum: {value_type: int, monotonic: false, aggregation_temporality: cumulative}
  system.network.errors:
    enabled: true
    description: Errors of an interface.
    stability: development
    unit: "{error}"
    sum: {value_type: int, monotonic: true, aggregation_temporality: cumulative}
    attributes: [network.interface.name, network.io.direction]
  system.network.io:
    enabled: true
    description: Bytes through an interface.
    extended_documentation: For the host's own interfaces, and not for loopback or those of each pod, container or virtual machine.
    stability: development
    unit: By
    sum: {value_type: int, monotonic: true, aggregation_temporality: cumulative}
    attributes: [network.interface.name, network.io.direction]
  system.network.namespace.tcp.retransmits:
    enabled: true
    description: Retransmitted segments of the host's network namespace.
    extended_documentation: The kernel counts these itself, so they need no privilege.
    stability: development
    unit: "{segment}"
    sum: {value_type: int, monotonic: true, aggregation_temporality: cumulative}
  system.network.namespace.tcp.segments:
    enabled: true
    description: TCP segments of the host's network namespace.
    extended_documentation: Without retransmits.
    stability: development
    unit: "{segment}"
    sum: {value_type: int, monotonic: true, aggregation_temporality: cumulative}
    attributes: [network.io.direction]
  system.network.packet.count:
    enabled: true
    description: Packets through an interface.
    stability: development
    unit: "{packet}"
    sum: {value_type: int, monotonic: true, aggregation_temporality: cumulative}
    attributes: [network.interface.name, network.io.direction]
  system.network.packet.dropped:
    enabled: true
    description: Packets dropped by an interface.
    extended_documentation: Those received include packets that the card missed, and packets of protocols that the host does not use.
    stability: development
    unit: "{packet}"
    sum: {value_type: int, monotonic: true, aggregation_temporality: cumulative}
    attributes: [network.interface.name, network.io.direction]
  system.network.queue.usage:
    enabled: true
    description: Bytes queued in sockets.
    extended_documentation: In every network namespace. Unix sockets have only `receive`.
    stability: development
    unit: By
    sum: {value_type: int, monotonic: false, aggregation_temporality: cumulative}
    attributes: [network.transport, network.io.direction]
  system.network.tcp.accept_queue.limit:
    enabled: true
    description: Backlog of a listening port.
    extended_documentation: Of the fullest listener on each port of the host's network namespace.
    stability: development
    unit: "{connection}"
    gauge: {value_type: int}
    attributes: [network.local.port]
  system.network.tcp.accept_queue.usage:
    enabled: true
    description: Connections waiting to be accepted.
    extended_documentation: Of the fullest listener on each port of the host's network namespace.
    stability: development
    unit: "{connection}"
    gauge: {value_type: int}
    attributes: [network.local.port]
  system.network.tcp.connection.failures:
    enabled: true
    description: Connections that failed in the handshake.
    extended_documentation: In the host's network namespace.
    stability: development
    unit: "{connection}"
    sum: {value_type: int, monotonic: true, aggregation_temporality: cumulative}
  system.network.tcp.connection.opened:
    enabled: true
    description: TCP connections that were established.
    extended_documentation: In every network namespace. Needs BPF.
    stability: development
    unit: "{connection}"
    sum: {value_type: int, monotonic: true, aggregation_temporality: cumulative}
    attributes: [network.connection.direction]
  system.network.tcp.connection.resets:
    enabled: true
    description: Established connections that were reset.
    extended_documentation: In the host's network namespace. Either end may have reset them.
    stability: development
    unit: "{connection}"
    sum: {value_type: int, monotonic: true, aggregation_temporality: cumulative}
  system.network.tcp.io:
    enabled: true
    description: Bytes of TCP payload.
    extended_documentation: In every network namespace. Of every connection, however short, without headers or retransmissions. Needs BPF.
    stability: development
    unit: By
    sum: {value_type: int, monotonic: true, aggregation_temporality: cumulative}
    attributes: [network.io.direction]
  system.network.tcp.listen.dropped:
    enabled: true
    description: Packets that listeners dropped.
    extended_documentation: In the host's network namespace. It includes the overflows.
    stability: development
    unit: "{packet}"
    sum: {value_type: int, monotonic: true, aggregation_temporality: cumulative}
  system.network.tcp.listen.overflows:
    enabled: true
    description: Packets that found an accept queue full.
    extended_documentation: In the host's network namespace. A client that tries again counts again.
    stability: development
    unit: "{packet}"
    sum: {value_type: int, monotonic: true, aggregation_temporality: cumulative}
  system.network.tcp.resets:
    enabled: true
    description: Segments sent with RST.
    extended_documentation: In the host's network namespace.
    stability: development
    unit: "{segment}"
    sum: {value_type: int, monotonic: true, aggregation_temporality: cumulative}
  system.network.tcp.retransmits:
    enabled: true
    description: Retransmitted segments.
    extended_documentation: In every network namespace. Of every connection, however short. Needs BPF.
    stability: development
    unit: "{segment}"
    sum: {value_type: int, monotonic: true, aggregation_temporality: cumulative}
  system.network.tcp.round_trip.average:
    enabled: true
    description: Mean round-trip time.
    extended_documentation: Over the smoothed times of established connections. In every network namespace.
    stability: development
    unit: s
    gauge: {value_type: double}
  system.network.tcp.round_trip.max:
    enabled: true
    description: Longest round-trip time.
    extended_documentation: Over the smoothed times of established connections. In every network namespace.
    stability: development
    unit: s
    gauge: {value_type: double}
  system.network.udp.dropped:
    enabled: true
    description: Datagrams dropped by sockets.
    extended_documentation: In every network namespace. What a socket drops between its last reading and its close needs BPF.
    stability: development
    unit: "{datagram}"
    sum: {value_type: int, monotonic: true, aggregation_temporality: cumulative}
  system.paging.faults:
    enabled: true
    description: Page faults.
    stability: development
    unit: "{fault}"
    sum: {value_type: int, monotonic: true, aggregation_temporality: cumulative}
    attributes: [system.paging.fault.type]
  system.paging.operations:
    enabled: true
    description: Pages swapped.
    extended_documentation: To and from swap devices, zram included. Pages that zswap keeps in memory do not count.
    stability: development
    unit: "{operation}"
    sum: {value_type: int, monotonic: true, aggregation_temporality: cumulative}
    attributes: [system.paging.direction]
  system.paging.usage:
    enabled: true
    description: Swap space.
    stability: development
    unit: By
    sum: {value_type: int, monotonic: false, aggregation_temporality: cumulative}
    attributes: [system.paging.state]
  system.process.count:
    enabled: true
    description: Processes by state.
    extended_documentation: Goes by the main thread. Includes kernel threads, and what `processes.exclude` leaves out.
    stability: development
    unit: "{process}"
    sum: {value_type: int, monotonic: false, aggregation_temporality: cumulative}
    attributes: [process.state]
  system.process.created:
    enabled: true
    description: Processes started.
    extended_documentation: Counts from the start of the collector, and without threads. Needs BPF or the proc connector.
    stability: development
    unit: "{process}"
    sum: {value_type: int, monotonic: true, aggregation_temporality: cumulative}
  system.process.exited:
    enabled: true
    description: Processes ended.
    extended_documentation: Counts from the start of the collector, and without threads. Needs BPF or the proc connector.
    stability: development
    unit: "{process}"
    sum: {value_type: int, monotonic: true, aggregation_temporality: cumulative}
  system.uptime:
    enabled: true
    description: Time since boot.
    stability: development
    unit: s
    gauge: {value_type: double}

events:
  gpu.xid:
    enabled: true
    description: The NVIDIA driver reported an error of a GPU. It is on the host's resource.
    attributes:
      - log.record.uid
      - gpu.xid.code
      - gpu.xid.meaning
      - gpu.xid.remedy
      - hw.id
      - hw.model
      - hw.pci.address
      - hw.driver_version
      - hw.gpu.mig.instance.id
  oom.eviction:
    enabled: true
    description: The kubelet evicted a pod for memory. It is on the pod's resource. The domain is the node as it was when the kubelet decided; after an emptyDir passed its limit there is none.
    attributes:
      - log.record.uid
      - oom.eviction.signal
      - oom.eviction.threshold
      - oom.eviction.available
      - oom.eviction.pod.usage
      - oom.eviction.pod.request
      - oom.eviction.workloads
      - oom.eviction.workloads.window
      - oom.empty_dir.name
      - oom.empty_dir.pod
      - oom.empty_dir.usage
      - oom.empty_dir.limit
      - oom.scope
      - oom.memory.limit
      - oom.memory.usage
      - oom.memory.breakdown
      - oom.memory.breakdown_source
      - oom.memory.growth
      - oom.memory.refaulted
      - oom.culprit.pid
      - oom.culprit.name
      - oom.history
      - oom.top_processes
      - oom.findings
      - oom.growth.stacks
      - oom.growth.state
      - oom.growth.window
      - oom.recovered
      - oom.warning.id
  oom.kill:
    enabled: true
    description: A process was killed for lack of memory. One record for each process, on the resource of its cgroup.
    attributes:
      - log.record.uid
      - process.pid
      - thread.id
      - process.vpid
      - process.title
      - process.entry_point
      - process.command_args
      - process.executable.name
      - process.creation.time
      - process.user.id
      - oom.incident.id
      - oom.backend
      - oom.killer
      - oom.domain.path
      - oom.domain.name
      - oom.memory.limit
      - oom.memory.usage
      - oom.memory.pressure
      - oom.memory.peak
      - oom.memory.breakdown
      - oom.memory.breakdown_source
      - oom.memory.growth
      - oom.memory.refaulted
      - oom.limit.path
      - oom.limit.name
      - oom.culprit.pid
      - oom.culprit.name
      - oom.history
      - oom.top_processes
      - oom.findings
      - oom.growth.stacks
      - oom.growth.state
      - oom.growth.window
      - oom.empty_dir.name
      - oom.empty_dir.pod
      - oom.empty_dir.usage
      - oom.empty_dir.limit
      - oom.reclaim.completed
      - oom.reclaim.cross_cgroup
      - oom.reclaim.cycles
      - oom.reclaim.freed
      - oom.reclaim.latency
      - oom.reclaim.max
      - oom.reclaim.stack_failures
      - oom.reclaim.stack_samples
      - oom.reclaim.stacks
      - oom.reclaim.time
      - oom.reclaim.window
      - oom.kernel_count
      - oom.recovered
      - oom.scope
      - oom.trigger.name
      - oom.trigger.pid
      - oom.victim.anon_rss
      - oom.victim.file_rss
      - oom.victim.gpu_memory
      - oom.victim.score_adj
      - oom.victim.starting
      - oom.victim.shmem_rss
      - oom.victim.swap
      - oom.victim.virtual
      - oom.warning.id
  oom.victim.exit:
    enabled: true
    description: The last thread of an OOM victim exited.
    attributes:
      - log.record.uid
      - process.pid
      - thread.id
      - process.vpid
      - process.title
      - process.executable.name
      - process.creation.time
      - process.user.id
      - oom.incident.id
      - oom.backend
      - oom.killer
      - oom.victim.exit.duration
      - process.exit.code
      - process.exit.signal
  oom.warning:
    enabled: true
    description: A cgroup or the host is on course to run out of memory. It is on the resource of that domain, and has the explanation of a kill.
    attributes:
      - log.record.uid
      - oom.warning.id
      - oom.warning.time_left
      - oom.scope
      - oom.domain.path
      - oom.domain.name
      - oom.memory.limit
      - oom.memory.usage
      - oom.memory.breakdown
      - oom.memory.breakdown_source
      - oom.memory.growth
      - oom.memory.refaulted
      - oom.limit.path
      - oom.limit.name
      - oom.culprit.pid
      - oom.culprit.name
      - oom.history
      - oom.top_processes
      - oom.findings
      - oom.growth.stacks
      - oom.growth.state
      - oom.growth.window
      - oom.empty_dir.name
      - oom.empty_dir.pod
      - oom.empty_dir.usage
      - oom.empty_dir.limit
      - oom.eviction.signal
      - oom.eviction.threshold
      - oom.eviction.available
  pressure.stall:
    enabled: true
    description: A stall has started, goes on or has ended. It is on the resource of the victim, or of what a configured trigger watches.
    attributes:
      - log.record.uid
      - pressure.kind
      - pressure.resource
      - pressure.trigger.threshold
      - pressure.trigger.window
      - pressure.trigger.backend
      - pressure.stall.id
      - pressure.stall.phase
      - pressure.stall.time
      - pressure.stall.duration
      - pressure.stall.outcome
      - pressure.stall.kill.id
      - pressure.stall.cause
      - pressure.stall.culprits
      - pressure.stall.limit.path
      - pressure.stall.device
      - pressure.stall.cgroups
      - pressure.stall.victims
      - pressure.stall.high_events
      - pressure.stall.scans
      - pressure.stall.throttled_time
      - pressure.stall.reclaim.completed
      - pressure.stall.reclaim.time
      - pressure.stall.reclaim.max
      - pressure.stall.reclaim.freed
      - pressure.stall.reclaim.stacks
  process.exit:
    enabled: false
    description: A process ended. It is on the resource of its cgroup, and `processes.exits` says which get one.
    attributes:
      - log.record.uid
      - process.pid
      - process.parent_pid
      - process.title
      - process.creation.time
      - process.user.id
      - process.exit.code
      - process.exit.signal
      - process.exit.lifetime
      - process.exit.user_time
      - process.exit.system_time
      - process.exit.disk_read
      - process.exit.disk_written
      - process.exit.peak_rss
  process.kill:
    enabled: true
    description: SIGKILL ended the main process of a container or service, and it was no OOM kill. Where systemd does not name the main process, it may be another of the service. It is on the resource of the victim's cgroup, and needs BPF.
    attributes:
      - log.record.uid
      - process.pid
      - process.vpid
      - process.title
      - process.creation.time
      - process.kill.sender.pid
      - process.kill.sender.name
      - process.kill.sender.cgroup
      - process.kill.sender.workload
      - process.kill.since_sigterm

telemetry:
  metrics:
    kernelwatch_dropped:
      enabled: true
      description: What was lost or left out.
      stability: development
      unit: "{item}"
      sum: {value_type: int, monotonic: true}
      attributes: [source, item]
    kernelwatch_scrape_duration:
      enabled: true
      description: Time that a source took in one scrape.
      stability: development
      unit: s
      histogram:
        value_type: double
        bucket_boundaries: [0.001, 0.004, 0.016, 0.064, 0.256, 1, 4]
      attributes: [source]
