/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Fault injection: each allocation and system call of the plug-in fails in turn.
 *
 * A test repeats the life of an endpoint, from opening to closing. In each life it fails one call
 * that it has not failed before: the first call from some call site, then the second from that
 * site, and so on.
 */
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>

#include "fault/traffic.h"
#include "harness/hook.h"
#include "harness/usage.h"

/* X(function, what it returns on failure, errno) */
#define CALLS(X) \
	X(malloc, 0, ENOMEM) \
	X(calloc, 0, ENOMEM) \
	X(realloc, 0, ENOMEM) \
	X(reallocarray, 0, ENOMEM) \
	X(aligned_alloc, 0, ENOMEM) \
	X(posix_memalign, ENOMEM, 0) \
	X(strdup, 0, ENOMEM) \
	X(strndup, 0, ENOMEM) \
	X(asprintf, -1, ENOMEM) \
	X(tsearch, 0, ENOMEM) \
	X(fi_dupinfo, 0, ENOMEM) \
	X(nl_socket_alloc, 0, ENOMEM) \
	X(nl_connect, -1, ENOMEM) \
	X(rtnl_link_alloc_cache, -1, ENOMEM) \
	X(rtnl_addr_alloc_cache, -1, ENOMEM) \
	X(rtnl_route_alloc_cache, -1, ENOMEM) \
	X(pthread_create, EAGAIN, 0) \
	X(getrandom, -1, ENOSYS) \
	X(mmap, -1, ENOMEM) \
	X(mprotect, -1, ENOMEM) \
	X(madvise, -1, EAGAIN) \
	X(memfd_create, -1, ENFILE) \
	X(ftruncate, -1, EFBIG) \
	X(fallocate, -1, ENOSPC) \
	X(fcntl, -1, EINVAL) \
	X(fstat, -1, ENOMEM) \
	X(open, -1, ENFILE) \
	X(ioctl, -1, EINVAL) \
	X(syscall, -1, ENFILE) \
	X(eventfd, -1, ENFILE) \
	X(timerfd_create, -1, ENFILE) \
	X(epoll_create1, -1, ENFILE) \
	X(epoll_wait, -1, EINTR) \
	X(poll, -1, ENOMEM) \
	X(ppoll, -1, ENOMEM) \
	X(socket, -1, ENOBUFS) \
	X(bind, -1, ENOMEM) \
	X(listen, -1, EADDRINUSE) \
	X(connect, -1, ENOBUFS) \
	X(accept4, -1, ENOBUFS) \
	X(getsockname, -1, ENOBUFS) \
	X(getpeername, -1, ENOBUFS) \
	X(getsockopt, -1, ENOMEM) \
	X(setsockopt, -1, ENOMEM) \
	X(send, -1, ENOBUFS) \
	X(sendmsg, -1, ENOBUFS) \
	X(recv, -1, ENOMEM) \
	X(recvmsg, -1, ENOMEM) \
	X(process_vm_readv, -1, ENOMEM) \
	X(process_vm_writev, -1, ENOMEM)

enum { SITES_MAX = 512 };

static struct site {
	const void *code;
	unsigned int calls, failed; /* `calls` in this life, `failed` in all lives */
} sites[SITES_MAX];

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static atomic_bool armed;
static const char *struck;
static unsigned int depth; /* how many calls to fail from each site */

static bool strikes(const char *name, const void *code)
{
	struct site *site = sites;
	Dl_info plugin;
	bool now;

	pthread_mutex_lock(&lock);
	while (site->code && site->code != code && site < sites + SITES_MAX - 1)
		site++;
	site->code = code;
	now = armed && site->calls++ == site->failed && site->failed < depth;
	if (now) {
		dladdr(code, &plugin);
		ft_case("call %u of %s from offset %#tx", ++site->failed, name,
			(const char *)code - (const char *)plugin.dli_fbase);
		struck = name;
		armed = false;
	}
	pthread_mutex_unlock(&lock);
	return now;
}

/* All of them take and return integers and pointers, which travel in the same registers. */
typedef long call_fn(long, long, long, long, long, long);

#define DEFINE(name, failure, err) \
	static call_fn *real_##name; \
	static long failing_##name(long a, long b, long c, long d, long e, long f) \
	{ \
		if (!strikes(#name, __builtin_return_address(0))) \
			return real_##name(a, b, c, d, e, f); \
		errno = (err); \
		return (failure); \
	}
CALLS(DEFINE)

static int (*real_epoll_ctl)(int, int, int, void *);

/* Removing a descriptor needs no memory, and cannot fail. */
static int failing_epoll_ctl(int set, int op, int fd, void *event)
{
	if (op == EPOLL_CTL_DEL || !strikes("epoll_ctl", __builtin_return_address(0)))
		return real_epoll_ctl(set, op, fd, event);
	errno = ENOMEM;
	return -1;
}

static void hook_all(void)
{
#define HOOK(name, failure, err) \
	real_##name = dlsym(RTLD_DEFAULT, #name); \
	if (real_##name) \
		ft_hook(#name, failing_##name);
	CALLS(HOOK)
	HOOK(epoll_ctl, -1, ENOMEM)
}

static void arm(void)
{
	for (size_t i = 0; i < SITES_MAX; i++)
		sites[i].calls = 0;
	struck = NULL;
	armed = true;
}

static void expect_no_leak(struct ft_usage before)
{
	FT_EQ(ft_descriptors(NULL), before.descriptors);
	FT_EQ(ft_segments(NULL), 0);
}

static void report(unsigned int lives, size_t fewest_sites)
{
	size_t count = 0;

	for (size_t i = 0; i < SITES_MAX; i++)
		count += !!sites[i].failed;
	printf("failed %u calls from %zu sites\n", lives, count);
	FT_TRUE(count >= fewest_sites);
}

/* A call may fail only by the fault, and must then work when it is repeated. */
#define AGAIN(call) \
	do { \
		bool spared_ = !struck; \
		if ((call) < 0) { \
			FT_CHECK((spared_ && struck), "%s failed for no reason", #call); \
			FT_CHECK((call) >= 0, "%s failed again", #call); \
		} \
	} while (0)

static int insert_self(struct ft_node *node)
{
	struct ft_name name = ft_name_of(node);

	return fi_av_insert(node->av, name.bytes, 1, &node->peer[0], 0, NULL) - 1;
}

static void open_everything(struct fi_info *hints)
{
	struct fi_cq_attr cq = { .format = FI_CQ_FORMAT_TAGGED, .wait_obj = FI_WAIT_FD };
	struct fi_cntr_attr cntr = { .wait_obj = FI_WAIT_UNSPEC };
	struct ft_node node = { 0 };
	struct fid_mr *mr;
	struct fid_eq *eq;
	uint64_t word = 0;

	AGAIN(fi_getinfo(FT_API, NULL, NULL, 0, hints, &node.info));
	AGAIN(fi_fabric(node.info->fabric_attr, &node.fabric, NULL));
	AGAIN(fi_eq_open(node.fabric, &(struct fi_eq_attr){ .wait_obj = FI_WAIT_UNSPEC }, &eq,
			 NULL));
	AGAIN(fi_domain(node.fabric, node.info, &node.domain, NULL));
	AGAIN(fi_av_open(node.domain, &(struct fi_av_attr){ 0 }, &node.av, NULL));
	AGAIN(fi_cq_open(node.domain, &cq, &node.cq, NULL));
	AGAIN(fi_cntr_open(node.domain, &cntr, &node.cntr[0], NULL));
	AGAIN(fi_mr_reg(node.domain, &word, sizeof(word), FI_REMOTE_WRITE, 0, 1, 0, &mr, NULL));
	AGAIN(fi_endpoint(node.domain, node.info, &node.ep, NULL));
	AGAIN(fi_ep_bind(node.ep, &node.av->fid, 0));
	AGAIN(fi_ep_bind(node.ep, &node.cq->fid, FI_TRANSMIT | FI_RECV));
	AGAIN(fi_ep_bind(node.ep, &node.cntr[0]->fid, FI_WRITE));
	AGAIN(fi_enable(node.ep));
	AGAIN(insert_self(&node));

	armed = false;
	FT_OK(fi_inject_write(node.ep, &(uint64_t){ 42 }, sizeof(word), node.peer[0], 0, 1));
	FT_OK(fi_cntr_wait(node.cntr[0], 1, -1));
	while (!ft_path_ops(&node, "self", NULL) || !__atomic_load_n(&word, __ATOMIC_ACQUIRE))
		fi_cq_read(node.cq, NULL, 0);
	FT_EQ(word, 42);
	armed = !struck;

	struct fid *fids[] = { &node.ep->fid, &mr->fid,		&node.cntr[0]->fid,
			       &node.cq->fid, &node.av->fid,	&node.domain->fid,
			       &eq->fid,      &node.fabric->fid };
	for (size_t i = 0; i < FT_COUNT(fids); i++)
		FT_OK(fi_close(fids[i]));
	fi_freeinfo(node.info);
}

FT_TEST(inject, while_opening, .ranks = 1)
{
	struct ft_usage before = ft_usage();
	struct fi_info *hints = ft_hints();
	unsigned int lives = 0;

	hints->domain_attr->data_progress = FI_PROGRESS_AUTO;
	depth = 8;
	hook_all();
	for (arm(), open_everything(hints); struck; arm(), open_everything(hints)) {
		expect_no_leak(before);
		lives++;
	}
	fi_freeinfo(hints);
	report(lives, 30);
}

/* Whether either rank has met an error in this life; then a message may never come. */
static bool troubled(struct fault_round *round, unsigned int life)
{
	bool trouble = ft_event(round->node, "peer_lost");

	for (size_t i = 0; i < FAULT_ITEMS; i++)
		trouble |= round->item[i].op.done && round->item[i].op.entry.err;
	if (trouble)
		fault_step(life);
	return fault_board->step == life;
}

static bool live(unsigned int life, int first)
{
	struct fault_round round = { .undirected = true };
	bool mine, any[2];

	round.node = fault_start(&(struct ft_setup){ .wait = FI_WAIT_UNSPEC });
	round.peer = round.node->peer[!ft_rank];
	if (ft_rank == 0)
		arm();
	ft_barrier_idle();
	if (first == ft_rank)
		fault_round_post(&round);
	ft_barrier();
	if (first != ft_rank) {
		ft_drive_for(first < 0 ? 0 : 0.001);
		fault_round_post(&round);
	}
	FT_UNTIL(troubled(&round, life) ? fault_round_sent(&round) : fault_round_ended(&round));
	ft_barrier();
	fault_round_cancel(&round);
	fault_round_finish(&round);
	ft_barrier();
	if (!struck && ft_rank == 0) {
		FT_CHECK(fault_board->step != life, "an error without a fault");
		fault_expect_paths(round.node);
	}
	ft_close(round.node);
	armed = false;
	mine = struck;
	ft_allgather(&mine, sizeof(mine), any);
	return any[0];
}

/* `first` is the rank that connects, or -1 for both at once. */
static void fail_each_call(int first)
{
	struct ft_usage before = ft_usage();
	unsigned int life = 1;

	setenv("FI_ZRNDV_CONNECT_TIMEOUT", "1s", true);
	depth = ft_scale(4, 2);
	if (ft_rank == 0)
		hook_all();
	for (; live(life, first); life++)
		expect_no_leak(before);
	if (ft_rank == 0)
		report(life - 1, 20);
}

FT_TEST(inject, while_connecting)
{
	fail_each_call(0);
}

FT_TEST(inject, while_accepting)
{
	fail_each_call(1);
}

FT_TEST(inject, while_both_connect)
{
	fail_each_call(-1);
}

/* Returns false at the first error. Nothing but a completion ends its sleeps. */
static bool play_ping_pong(struct ft_node *node, unsigned int life)
{
	static const size_t sizes[] = { 8, 20000, FAULT_LARGE };
	static char out[FAULT_LARGE], in[FT_COUNT(sizes)][FAULT_LARGE];
	struct ft_op send = { 0 }, recv[FT_COUNT(sizes)] = { 0 };
	fi_addr_t peer = node->peer[!ft_rank];
	ssize_t ret;

	ft_fill(out, sizeof(out), life);
	for (size_t i = 0; i < FT_COUNT(sizes); i++)
		FT_POST(fi_trecv(node->ep, in[i], sizes[i], NULL, peer, i, 0, &recv[i]));
	ft_barrier();
	if (ft_rank == 0)
		arm();
	for (size_t turn = 0; turn < 2 * FT_COUNT(sizes); turn++) {
		size_t i = turn / 2;

		if ((int)(turn % 2) != ft_rank) {
			if (ft_wait(&recv[i]))
				return false;
			ft_verify(in[i], sizes[i], life);
			continue;
		}
		ft_sleep(0.001);
		send = (struct ft_op){ 0 };
		while ((ret = fi_tsend(node->ep, out, sizes[i], NULL, peer, i, &send)) ==
		       -FI_ENOMEM)
			;
		FT_OK(ret);
		if (ft_wait(&send))
			return false;
	}
	return true;
}

FT_TEST(inject, between_sleepers)
{
	const struct ft_setup sleeper = { .wait = FI_WAIT_UNSPEC, .waiting = FT_IN_SREAD };
	bool hit[2] = { true };
	unsigned int life = 0;

	depth = ft_scale(4, 2);
	if (ft_rank == 0)
		hook_all();
	while (hit[0]) {
		struct ft_node *node = fault_start(&sleeper);
		bool played;

		fault_connect(node, node->peer[!ft_rank]);
		played = play_ping_pong(node, ++life);
		armed = false;
		if (played)
			fault_expect_paths(node);
		ft_close(node);
		ft_allgather(&(bool){ struck }, sizeof(bool), hit);
		FT_CHECK(played || hit[0], "an error without a fault");
	}
	if (ft_rank == 0)
		report(life - 1, 4);
}
