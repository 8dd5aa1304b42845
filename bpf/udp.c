// Notes how many datagrams a UDP socket has dropped, since the count is gone once the socket
// closes. UDP has no tracepoint for a close, so the hook runs for each datagram that finds no room.

#include "socket.h"

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

// From Linux 6.18 these take the place of sk_drops.
struct numa_drop_counters {
	atomic_t drops0, drops1;
};

struct inode {
	unsigned long i_ino;
};

struct socket_alloc {
	struct inode vfs_inode;
};

#pragma clang attribute pop

struct socket_drops {
	// This is 0 until a dump has seen the socket.
	__u64 cookie;
	// The cgroup may be gone before Go has listed it.
	__u64 cgroup_id;
	struct ancestors ancestors;
	// The socket's count before the first call for this entry, and at the last.
	__u32 first, last;
};

// By the socket's inode. Go deletes an entry that has not changed for a whole interval.
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 1024);
	__type(key, __u32);
	__type(value, struct socket_drops);
} sockets SEC(".maps");

__u64 lost_drops;

static __always_inline __u32 drops_of(struct sock *sk)
{
	struct numa_drop_counters *counters = NULL;

	if (bpf_core_field_exists(sk->sk_drop_counters))
		counters = sk->sk_drop_counters;
	return counters ? counters->drops0.counter + counters->drops1.counter : sk->sk_drops.counter;
}

SEC("tp_btf/udp_fail_queue_rcv_skb")
int on_drop(__u64 *args)
{
	struct sock *sk = (void *)args[1];
	struct socket_alloc *socket = (void *)BPF_CORE_READ(sk, sk_socket);
	__u32 inode = BPF_CORE_READ(socket, vfs_inode.i_ino), drops = drops_of(sk);
	struct socket_drops *entry = bpf_map_lookup_elem(&sockets, &inode);

	if (!inode)
		return 0;
	if (!entry) {
		struct cgroup *cgroup = socket_cgroup(sk);
		struct socket_drops new = {.cgroup_id = BPF_CORE_READ(cgroup, kn, id), .first = drops - 1, .last = drops};

		find_ancestors(&new.ancestors, cgroup);
		bpf_map_update_elem(&sockets, &inode, &new, BPF_NOEXIST);
		entry = bpf_map_lookup_elem(&sockets, &inode);
	}
	if (!entry) {
		__sync_fetch_and_add(&lost_drops, 1);
		return 0;
	}
	entry->cookie = sk->__sk_common.skc_cookie.counter;
	entry->last = drops;
	return 0;
}
