// Counts TCP connections when they open, and their bytes when they close. The
// hook runs for each change of a connection's state, and never for a packet.

#include "socket.h"

#define CLOSES_SIZE (1 << 20)
#define SLOT_BITS 12
#define SLOTS (1 << SLOT_BITS)
#define MAX_PROBES 16

enum { TCP_ESTABLISHED = 1, TCP_SYN_SENT, TCP_SYN_RECV, TCP_CLOSE = 7, TCP_LISTEN = 10 };

// The flag of a socket that has received a FIN.
#define SOCK_DONE 1
#define IPPROTO_TCP 6

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct inet_sock {
	__be16 inet_sport;
};

struct inet_connection_sock {
	struct inet_sock icsk_inet;
};

struct tcp_sock {
	struct inet_connection_sock inet_conn;
	__u64 bytes_received, bytes_sent, bytes_acked, bytes_retrans;
	__u32 snd_nxt, snd_una;
	__u32 total_retrans;
};

#pragma clang attribute pop

// What tells whose a connection is.
struct origin {
	// In the hierarchy that the metrics use, or 0 if unknown.
	__u64 cgroup_id;
	// The inode of the network namespace and the port, if a listener accepted it.
	__u32 network;
	__u16 port;
	__u16 is_set; // so that no origin is all zeros
};

struct traffic {
	__u64 sent, received, retransmits;
};

struct sums {
	struct origin origin;
	struct traffic traffic;
	__u64 inbound, outbound;
	// The calls that have found the slot free.
	__u64 claims;
};

struct close_record {
	struct origin origin;
	struct traffic traffic;
	__u64 cookie;
	__u16 local_port, remote_port;
};

// The sockets that a dump may have seen. Go takes off what it has already counted of them.
struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, CLOSES_SIZE);
} closes SEC(".maps");

// By a cgroup's id, since it may be gone before Go has listed it.
struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, 2048);
	__type(key, __u64);
	__type(value, struct ancestors);
} ancestors SEC(".maps");

// With by_caller, the cgroup that called connect, by the address of the socket. A
// socket that lives long enough to be evicted has had its owner found by a reading.
struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, 8192);
	__type(key, __u64);
	__type(value, __u64);
} callers SEC(".maps");

// Set for v1 and hybrid hosts, where a socket does not know its memory cgroup.
const volatile bool by_caller;

// Two hash tables with linear probing. A BPF hash map would take the hook from 1.5% of a
// short connection's cost to over 2%. Go switches between them at each reading, and
// clears one only when it has not been in use for a whole interval.
struct sums even[SLOTS], odd[SLOTS];

// Go sets these two.
bool uses_odd;
// No dump has seen a socket with a higher cookie. All ones means that one is under way.
__u64 highest_dumped;

// What did not fit in a table, so that the host's totals stay exact.
struct sums overflow;
__u64 lost_origins, lost_closes;

// Nothing else puts this type in the object's BTF, from which bpf2go declares it in Go.
const struct close_record *close_record_type __attribute__((unused));

static __always_inline void note_ancestors(struct cgroup *cgroup, __u64 id)
{
	struct ancestors found = {};

	if (bpf_map_lookup_elem(&ancestors, &id))
		return;
	find_ancestors(&found, cgroup);
	bpf_map_update_elem(&ancestors, &id, &found, BPF_ANY);
}

static __always_inline __u64 socket_cgroup_id(struct sock *sk)
{
	struct cgroup *cgroup;

	if (bpf_core_field_exists(sk->sk_cgrp_data.cgroup))
		return sk->sk_cgrp_data.cgroup->kn->id;
	cgroup = socket_cgroup(sk);
	return BPF_CORE_READ(cgroup, kn, id);
}

// origin_of leaves out the cgroup where only the caller can tell it.
static __always_inline struct origin origin_of(struct sock *sk, __u16 local_port)
{
	struct origin origin = {.is_set = true};

	// An accepted socket has inherited its listener's backlog.
	if (sk->sk_max_ack_backlog) {
		origin.network = sk->__sk_common.skc_net.net->ns.inum;
		origin.port = local_port;
	}
	if (!by_caller)
		origin.cgroup_id = socket_cgroup_id(sk);
	return origin;
}

// add_caller reports whether a call of connect was noted for the socket.
static __always_inline bool add_caller(struct origin *origin, struct sock *sk)
{
	__u64 address = (__u64)sk, *caller;

	if (!by_caller || origin->port)
		return false;
	caller = bpf_map_lookup_elem(&callers, &address);
	if (!caller)
		return false;
	origin->cgroup_id = *caller;
	return true;
}

// claim is true for at most one call, without the compare-and-swap that Linux 5.10 lacks.
// If two calls meet, both may lose, and the slot then stays empty.
static __always_inline bool claim(struct sums *slot)
{
	volatile __u64 *claims = &slot->claims;

	if (*claims)
		return false;
	__sync_fetch_and_add(claims, 1);
	return *claims == 1;
}

// sums_of may give one origin two slots, which Go adds up.
static __always_inline struct sums *sums_of(const struct origin *origin, struct sock *sk)
{
	const __u64 golden_ratio = 0x9e3779b97f4a7c15;
	struct sums *table = uses_odd ? odd : even;
	__u64 words[2], first;

	__builtin_memcpy(words, origin, sizeof(words));
	first = (words[0] * golden_ratio + words[1]) * golden_ratio >> (64 - SLOT_BITS);
	for (int probe = 0; probe < MAX_PROBES; probe++) {
		struct sums *slot = &table[(first + probe) % SLOTS];
		volatile __u64 *held = (__u64 *)&slot->origin;

		if (held[1] == words[1] && held[0] == words[0])
			return slot;
		if (claim(slot)) {
			held[0] = words[0];
			held[1] = words[1];
			if (!by_caller)
				note_ancestors(socket_cgroup(sk), origin->cgroup_id);
			return slot;
		}
	}
	__sync_fetch_and_add(&lost_origins, 1);
	return &overflow;
}

// traffic_of gives payload alone, though the kernel counts a SYN or a FIN as a byte.
static __always_inline struct traffic traffic_of(struct sock *sk, struct tcp_sock *tcp)
{
	// The first is too high after a drop in the host's own queue, and the second by the SYN and the FIN.
	__u64 payload = tcp->bytes_sent - tcp->bytes_retrans, sequence = tcp->bytes_acked + (__u32)(tcp->snd_nxt - tcp->snd_una);

	return (struct traffic){
		.sent = payload < sequence ? payload : sequence,
		.received = at_least_zero(tcp->bytes_received - (sk->__sk_common.skc_flags >> SOCK_DONE & 1)),
		.retransmits = tcp->total_retrans,
	};
}

// A socket is counted when its state becomes CLOSE. That is before a disconnect clears its
// counters, and is the last moment of one that goes on in TIME_WAIT without them.
static __always_inline void count_close(struct sock *sk)
{
	struct tcp_sock *tcp = bpf_skc_to_tcp_sock(sk);
	__u64 address = (__u64)sk, cookie, wake;
	struct close_record *record;
	struct traffic traffic;
	struct origin origin;
	__u16 local_port;
	struct sums *sum;

	if (!tcp)
		return;
	local_port = __builtin_bswap16(tcp->inet_conn.icsk_inet.inet_sport); // skc_num may have been cleared
	origin = origin_of(sk, local_port);
	if (add_caller(&origin, sk))
		bpf_map_delete_elem(&callers, &address);
	sum = sums_of(&origin, sk);
	traffic = traffic_of(sk, tcp);

	// The first dump of a socket gives it its cookie. Until then that is 0, which wraps around here.
	cookie = sk->__sk_common.skc_cookie.counter;
	if (cookie - 1 > highest_dumped) {
		__sync_fetch_and_add(&sum->traffic.sent, traffic.sent);
		__sync_fetch_and_add(&sum->traffic.received, traffic.received);
		__sync_fetch_and_add(&sum->traffic.retransmits, traffic.retransmits);
		return;
	}
	record = bpf_ringbuf_reserve(&closes, sizeof(*record), 0);
	if (!record) {
		__sync_fetch_and_add(&lost_closes, 1);
		return;
	}
	*record = (struct close_record){origin, traffic, cookie, local_port, __builtin_bswap16(sk->__sk_common.skc_dport)};
	wake = bpf_ringbuf_query(&closes, BPF_RB_AVAIL_DATA) < CLOSES_SIZE / 8 ? BPF_RB_NO_WAKEUP : BPF_RB_FORCE_WAKEUP;
	bpf_ringbuf_submit(record, wake);
}

static __always_inline void count_open(struct sock *sk, bool inbound)
{
	struct origin origin = origin_of(sk, sk->__sk_common.skc_num);
	struct sums *sum;

	add_caller(&origin, sk);
	sum = sums_of(&origin, sk);
	__sync_fetch_and_add(inbound ? &sum->inbound : &sum->outbound, 1);
}

// note_caller runs in the thread that has called connect or listen.
static __always_inline void note_caller(struct sock *sk, bool listens)
{
	struct origin origin = origin_of(sk, sk->__sk_common.skc_num);
	struct cgroup *cgroup = cgroup_of(current_task());
	__u64 address = (__u64)sk;

	origin.cgroup_id = BPF_CORE_READ(cgroup, kn, id);
	note_ancestors(cgroup, origin.cgroup_id);
	if (listens)
		sums_of(&origin, sk); // tells Go of a listener that no reading may see
	else
		bpf_map_update_elem(&callers, &address, &origin.cgroup_id, BPF_ANY);
}

// SCTP has the same tracepoint, and so has MPTCP's own socket, whose subflows are TCP.
SEC("tp_btf/inet_sock_set_state")
int on_state(__u64 *args)
{
	struct sock *sk = (void *)args[0];
	const __u64 old = args[1], new = args[2];

	if (new == TCP_CLOSE) {
		if (old != TCP_CLOSE && old != TCP_LISTEN)
			count_close(sk);
	} else if (new == TCP_ESTABLISHED || old == TCP_SYN_RECV) { // with Fast Open, a server can skip ESTABLISHED
		if (sk->sk_protocol == IPPROTO_TCP)
			count_open(sk, old == TCP_SYN_RECV);
	} else if (old == TCP_CLOSE && by_caller && sk->sk_protocol == IPPROTO_TCP) {
		note_caller(sk, new == TCP_LISTEN);
	}
	return 0;
}
