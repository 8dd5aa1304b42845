// Reads every thread through a task iterator, and reports what each process
// had used when it ended. The programs load fields directly, which saves a
// helper call for each.

#include "task.h"

#define EXITS_SIZE (1 << 20)

struct usage {
	// The first two are sampled at ticks, and only divide up the third.
	__u64 user_ns;
	__u64 system_ns;
	__u64 runtime_ns;
	__u64 disk_read;
	__u64 disk_written;
	__u64 disk_cancelled;
	__u64 syscall_read;
	__u64 syscall_written;
	__u64 minor_faults;
	__u64 major_faults;
	__u64 voluntary_switches;
	__u64 involuntary_switches;
};

struct thread_record {
	__u32 pid;
	__u32 tid;
	struct usage usage;
	__u64 run_queue_ns;
	bool process_follows;
};

// A process, as one of its threads shows it.
struct process_record {
	__u64 start_ns;
	__u64 execs;
	__u64 cgroup_id;
	__u64 resident_pages;
	__u64 virtual_pages;

	// What the threads that are gone have used. Its I/O includes reaped children's.
	struct usage gone;
	// The same threads' disk I/O alone.
	__u64 gone_blocks_read;
	__u64 gone_blocks_written;
	__u64 child_faults;
	// What /proc last showed, and will not go below.
	__u64 shown_user_ns;
	__u64 shown_system_ns;

	__u32 parent_pid;
	__u32 uid;
	__u32 network; // the inode of its namespace, or 0 once the main thread has exited
	__u32 threads;
	__u32 state;
	__u32 policy;
	__u32 cpu;
	__s32 priority;
	__s32 static_priority;
	__u8 name[TASK_COMM_LEN];
	bool kernel_thread;
	bool forked; // and has not called exec since
	// Each of these is an option of the kernel's build.
	bool has_io;
	bool has_run_queue;
};

struct ending {
	__u64 time_ns;
	__u32 parent_pid;
};

struct exit_record {
	struct thread_record leader;
	struct process_record process;
	struct ending ending; // zero unless on_exit ran
	__u64 peak_pages;
	__u32 wait_status;
	bool path_complete;
};

// Only the part of the path that write_path has used goes on the ring buffer.
struct exit_report {
	struct exit_record record;
	char path[2 * PATH_MAX];
	// Exits come in runs from one cgroup, so the last path is kept. This is its id, or 0.
	__u64 path_of;
	__u64 path_size;
};

struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, EXITS_SIZE);
} exits SEC(".maps");

// The processes that have exited, and have not been freed.
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 8192);
	__type(key, struct process_id);
	__type(value, struct ending);
} endings SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct exit_report);
} exit_scratch SEC(".maps");

__u64 lost_exits;

// Nothing else puts this type in the object's BTF, from which bpf2go declares it in Go.
const struct exit_record *exit_record_type __attribute__((unused));

static __always_inline bool has_io(void)
{
	struct task_io_accounting *io = NULL;

	return bpf_core_field_exists(io->rchar) && bpf_core_field_exists(io->read_bytes);
}

// A task and its signal_struct give these counters the same names.
#define read_usage(usage, from)                                        \
	do {                                                           \
		(usage)->user_ns = (from)->utime;                      \
		(usage)->system_ns = (from)->stime;                    \
		(usage)->minor_faults = (from)->min_flt;               \
		(usage)->major_faults = (from)->maj_flt;               \
		(usage)->voluntary_switches = (from)->nvcsw;           \
		(usage)->involuntary_switches = (from)->nivcsw;        \
		if (has_io()) {                                        \
			(usage)->disk_read = (from)->ioac.read_bytes;  \
			(usage)->disk_written = (from)->ioac.write_bytes; \
			(usage)->disk_cancelled = (from)->ioac.cancelled_write_bytes; \
			(usage)->syscall_read = (from)->ioac.rchar;    \
			(usage)->syscall_written = (from)->ioac.wchar; \
		}                                                      \
	} while (0)

static __always_inline void read_thread(struct thread_record *record, struct task_struct *task)
{
	record->pid = task->tgid;
	record->tid = task->pid;
	read_usage(&record->usage, task);
	record->usage.runtime_ns = task->se.sum_exec_runtime;
	if (bpf_core_field_exists(task->sched_info.run_delay))
		record->run_queue_ns = task->sched_info.run_delay;
}

// read_totals reads what outlasts the process's threads.
static __always_inline void read_totals(struct process_record *record, struct task_struct *task)
{
	struct task_struct *leader = task->group_leader;
	struct signal_struct *signal = task->signal;

	record->start_ns = leader->start_boottime;
	record->execs = leader->self_exec_id;
	record->uid = task->real_cred->euid.val;
	record->kernel_thread = task->flags & PF_KTHREAD;
	__builtin_memcpy(record->name, leader->comm, sizeof(record->name));

	read_usage(&record->gone, signal);
	record->gone.runtime_ns = signal->sum_sched_runtime;
	record->gone_blocks_read = signal->inblock;
	record->gone_blocks_written = signal->oublock;
	record->child_faults = signal->cmin_flt;
	if (bpf_core_field_exists(signal->prev_cputime.utime)) {
		record->shown_user_ns = signal->prev_cputime.utime;
		record->shown_system_ns = signal->prev_cputime.stime;
	}
	record->has_io = has_io();
	record->has_run_queue = bpf_core_field_exists(task->sched_info.run_delay);
}

// typed_cgroup_of is cgroup_of for a pointer whose type the verifier knows. It spares a call of a helper for each field.
static __always_inline struct cgroup *typed_cgroup_of(struct task_struct *task)
{
	struct css_set *set = task->cgroups;
	struct cgroup_subsys_state **subsys = __builtin_preserve_access_index(&set->subsys[0]);
	struct cgroup *unified = set->dfl_cgrp, *memory = subsys[bpf_core_enum_value(enum cgroup_subsys_id, memory_cgrp_id)]->cgroup;

	return !memory || memory->root == unified->root ? unified : memory;
}

static __always_inline void read_present(struct process_record *record, struct task_struct *task)
{
	struct cgroup *cgroup = typed_cgroup_of(task);
	struct mm_struct *mm = task->mm;

	record->cgroup_id = cgroup->kn->id;
	record->parent_pid = task->real_parent->tgid;
	record->forked = task->group_leader->flags & PF_FORKNOEXEC;
	record->threads = task->signal->nr_threads;
	record->network = task->group_leader->nsproxy->net_ns->ns.inum;
	record->policy = task->policy;
	record->priority = task->prio;
	record->static_priority = task->static_prio;
	if (bpf_core_field_exists(task->__state))
		record->state = task->__state;
	else
		record->state = BPF_CORE_READ((struct task_struct___before_5_14 *)task, state);
	record->state |= task->exit_state;
	if (bpf_core_field_exists(task->thread_info.cpu))
		record->cpu = task->thread_info.cpu;
	else if (bpf_core_field_exists(((struct task_struct___before_5_16 *)0)->cpu))
		record->cpu = BPF_CORE_READ((struct task_struct___before_5_16 *)task, cpu);

	// A kernel thread only borrows an address space.
	if (mm && !record->kernel_thread) {
		record->virtual_pages = mm->total_vm;
		if (bpf_core_field_exists(mm->rss_stat[0].count))
			record->resident_pages = at_least_zero(mm->rss_stat[MM_ANONPAGES].count) +
						 at_least_zero(mm->rss_stat[MM_FILEPAGES].count) +
						 at_least_zero(mm->rss_stat[MM_SHMEMPAGES].count);
		else
			record->resident_pages = all_resident_pages(mm);
	}
}

// Threads come in the order of their ids. Go takes the totals of the threads
// that are gone from the first that it meets, so one that exits in mid-walk may
// be missed for one scan, but never counts twice.
SEC("iter/task")
int read_task(struct bpf_iter__task *ctx)
{
	struct task_struct *task = ctx->task;
	struct seq_file *out = ctx->meta->seq;
	struct process_record process;
	struct thread_record thread;

	if (!task)
		return 0;
	__builtin_memset(&thread, 0, sizeof(thread));
	__builtin_memset(&process, 0, sizeof(process));
	read_thread(&thread, task);
	thread.process_follows = thread.tid <= thread.pid || (!task->group_leader->mm && task->mm);
	if (thread.process_follows) {
		read_totals(&process, task);
		read_present(&process, task);
	}
	// Its usage may already be among the totals.
	if (task->exit_state == EXIT_DEAD)
		return 0;
	bpf_seq_write(out, &thread, sizeof(thread));
	if (thread.process_follows)
		bpf_seq_write(out, &process, sizeof(process));
	return 0;
}

// At sched_process_exit a short command's CPU time lacks up to a tick, which can
// be all of it, and Linux 7.3 skips that hook when it is preempted. This one runs
// once the process has been reaped, exactly once, and cannot be preempted.
SEC("tp_btf/sched_process_free")
int on_free(__u64 *args)
{
	struct task_struct *task = (void *)args[0];
	struct exit_report *report;
	struct ending *ending;
	struct process_id id;
	struct cgroup *cgroup;
	__u64 cgroup_id, size, wake;
	__u32 zero = 0;

	if (task->pid != task->tgid)
		return 0;
	report = bpf_map_lookup_elem(&exit_scratch, &zero);
	if (!report)
		return 0;
	__builtin_memset(&report->record, 0, sizeof(report->record));
	read_thread(&report->record.leader, task);
	read_totals(&report->record.process, task);
	report->record.peak_pages = task->signal->maxrss;
	report->record.wait_status = task->signal->group_exit_code ?: task->exit_code;

	id = (struct process_id){.start_ns = task->start_boottime, .pid = task->tgid};
	ending = bpf_map_lookup_elem(&endings, &id);
	if (ending) {
		report->record.ending = *ending;
		bpf_map_delete_elem(&endings, &id);
	}
	cgroup = typed_cgroup_of(task);
	cgroup_id = cgroup->kn->id;
	if (!cgroup_id || cgroup_id != report->path_of) {
		struct path_walk walk = write_path(report->path, cgroup, 0);

		report->path_of = walk.complete ? cgroup_id : 0;
		report->path_size = walk.size;
	}
	report->record.path_complete = report->path_of;
	size = sizeof(report->record) + report->path_size;
	// Waking Go for each exit would cost more than all the rest.
	wake = bpf_ringbuf_query(&exits, BPF_RB_AVAIL_DATA) < EXITS_SIZE / 8 ? BPF_RB_NO_WAKEUP : BPF_RB_FORCE_WAKEUP;
	if (size > sizeof(*report) || bpf_ringbuf_output(&exits, report, size, wake))
		__sync_fetch_and_add(&lost_exits, 1);
	return 0;
}

// on_exit notes what on_free comes too late for. Only events need it.
SEC("tp_btf/sched_process_exit")
int on_exit(__u64 *args)
{
	struct task_struct *task = (void *)args[0];
	struct process_id id;
	struct ending ending;

	if (task->signal->live.counter)
		return 0;
	id = process_of(task);
	__builtin_memset(&ending, 0, sizeof(ending));
	ending.time_ns = bpf_ktime_get_boot_ns();
	ending.parent_pid = task->real_parent->tgid;
	bpf_map_update_elem(&endings, &id, &ending, BPF_ANY);
	return 0;
}
