// What the programs for TCP and UDP ask of a socket.
#pragma once

#include "task.h"

#define MAX_ANCESTORS 8

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

typedef struct {
	__s64 counter;
} atomic64_t;

typedef struct {
	struct net *net;
} possible_net_t;

struct sock_common {
	__be16 skc_dport;
	__u16 skc_num;
	possible_net_t skc_net;
	atomic64_t skc_cookie;
	unsigned long skc_flags;
};

struct sock_cgroup_data {
	struct cgroup *cgroup;
};

struct sock {
	struct sock_common __sk_common;
	__u16 sk_protocol;
	__u32 sk_max_ack_backlog;
	struct sock_cgroup_data sk_cgrp_data;
	struct socket *sk_socket;
	atomic_t sk_drops;
	struct numa_drop_counters *sk_drop_counters;
};

#pragma clang attribute pop

struct ancestors {
	__u64 ids[MAX_ANCESTORS]; // the parent first
};

static __always_inline void find_ancestors(struct ancestors *found, struct cgroup *cgroup)
{
	for (int i = 0; i < MAX_ANCESTORS; i++) {
		cgroup = BPF_CORE_READ(cgroup, self.parent, cgroup);
		found->ids[i] = BPF_CORE_READ(cgroup, kn, id);
	}
}

// socket_cgroup returns the v2 cgroup in which the socket or its listener was made.
static __always_inline struct cgroup *socket_cgroup(struct sock *sk)
{
	__u64 word = 0;

	if (bpf_core_field_exists(sk->sk_cgrp_data.cgroup))
		return sk->sk_cgrp_data.cgroup;
	// Before Linux 5.15 the pointer shares a word with v1's net_cls and net_prio, which set a low bit.
	bpf_core_read(&word, sizeof(word), &sk->sk_cgrp_data);
	return word & 3 ? NULL : (struct cgroup *)word;
}
