/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Which objects share a lock. These tests watch the mutexes, so they deny membarrier, without which
 * no lock is biased and every call takes its mutex.
 */
#include <sys/syscall.h>

#include "api/thread_common.h"
#include "harness/confine.h"
#include "harness/hook.h"

static const pthread_mutex_t *only_lock;

static int noted_lock(pthread_mutex_t *lock)
{
	FT_CHECK(!only_lock || lock == only_lock, "the data path took a second lock");
	only_lock = lock;
	return pthread_mutex_lock(lock);
}

/* Once connected, a domain takes one lock of its own, or none at FI_THREAD_DOMAIN. */
FT_TEST(thread, domains_share_no_lock, .on = FT_SELF | FT_SHM | FT_TCP)
{
	const pthread_mutex_t *locks[3];
	struct ft_node *nodes[3];
	struct fid_cq *queues[3];

	/* A link's first single copy opens a descriptor, under `auto` at any time. */
	if (!strcmp(ft_opt.mover, "auto"))
		setenv("FI_ZRNDV_SINGLE_COPY", "none", true);
	for (int i = 0; i < 3; i++) {
		struct ft_node *node = ft_start(
			&(struct ft_setup){ .threading = i ? FI_THREAD_SAFE : FI_THREAD_DOMAIN });

		USABLE(node);
		ft_barrier();
		only_lock = NULL;
		FT_TRUE(ft_hook("pthread_mutex_lock", noted_lock));
		EACH_CLASS(len) {
			struct xfer *send = SEND(node, .len = len);

			DELIVERED(send, RECV(node, .len = len));
		}
		ft_hook("pthread_mutex_lock", pthread_mutex_lock);
		locks[i] = only_lock;
		ft_barrier();
		/* It stays open, so that its lock's address is not used again, but undriven. */
		queues[i] = node->cq;
		nodes[i] = node;
		ft_deny(SYS_membarrier, EPERM);
		node->cq = NULL;
	}
	for (int i = 0; i < 3; i++)
		nodes[i]->cq = queues[i];
	FT_TRUE(!locks[0] && locks[1] && locks[2] && locks[1] != locks[2]);
}

/* A progress thread would take locks of its own accord. */
static struct ft_node *start_without_progress_thread(struct ft_node *sibling, bool share_cq)
{
	unsetenv("FI_ZRNDV_AUTO_PROGRESS");
	ft_deny(SYS_membarrier, EPERM);
	return ft_start(&(struct ft_setup){
		.threading = FI_THREAD_SAFE, .sibling = sibling, .share_cq = share_cq });
}

static _Thread_local bool stalls;
static atomic_bool stalled, may_go_on;

/* Keeps the thread that `stalls` inside its call, with the lock held. */
static int stalling_lock(pthread_mutex_t *lock)
{
	int err = pthread_mutex_lock(lock);

	if (stalls) {
		stalled = true;
		while (!may_go_on)
			ft_sleep(0.001);
	}
	return err;
}

static void *stall_in_a_read(void *cq)
{
	stalls = true;
	FT_RET(fi_cq_read(cq, &(struct fi_cq_tagged_entry){ 0 }, 1), -FI_EAGAIN);
	return NULL;
}

/* If the two endpoints had a lock in common, this would hang until the watchdog ended it. */
FT_TEST(thread, an_endpoint_works_while_its_sibling_is_locked, .on = FT_ANY)
{
	struct ft_node *held = start_without_progress_thread(NULL, false);
	struct ft_node *node = start_without_progress_thread(held, false);
	struct fid_cq *cq = held->cq;
	pthread_t thread;

	FT_TRUE(ft_hook("pthread_mutex_lock", stalling_lock));
	held->cq = NULL; /* so that the harness does not poll it */
	FT_OK(pthread_create(&thread, NULL, stall_in_a_read, cq));
	while (!stalled)
		ft_sleep(0.001);
	USABLE(node);
	ft_expect_path(node, "eager");
	ft_expect_rendezvous(node);
	may_go_on = true;
	FT_OK(pthread_join(thread, NULL));
	held->cq = cq;
	USABLE(held);
}

/* The one lock that both posting to the node's endpoint and reading its CQ take. */
static const pthread_mutex_t *lock_of(struct ft_node *node)
{
	only_lock = NULL;
	FT_TRUE(ft_hook("pthread_mutex_lock", noted_lock));
	FT_OK(fi_recv(node->ep, NULL, 0, NULL, FI_ADDR_UNSPEC, NULL));
	FT_RET(fi_cq_read(node->cq, &(struct fi_cq_tagged_entry){ 0 }, 1), -FI_EAGAIN);
	ft_hook("pthread_mutex_lock", pthread_mutex_lock);
	FT_TRUE(only_lock);
	return only_lock;
}

FT_TEST(thread, only_what_is_bound_together_shares_a_lock, .on = FT_SELF)
{
	struct ft_node *first = start_without_progress_thread(NULL, false);
	struct ft_node *same_cq = start_without_progress_thread(first, true);
	struct ft_node *same_counter = start_without_progress_thread(first, false);
	struct ft_node *apart = start_without_progress_thread(first, false);
	struct fid_cntr **counter = &first->cntr[FT_SEND];
	struct fid_mr *region = ft_expose(first, ft_alloc(1), 1, REMOTE_ACCESS, KEY);

	FT_TRUE(lock_of(same_cq) == lock_of(first));
	FT_TRUE(lock_of(same_counter) != lock_of(first));

	FT_OK(fi_cntr_open(first->domain, &(struct fi_cntr_attr){ 0 }, counter, NULL));
	FT_OK(fi_ep_bind(same_counter->ep, &(*counter)->fid, FI_SEND));
	FT_OK(fi_ep_bind(same_cq->ep, &(*counter)->fid, FI_SEND));
	FT_TRUE(lock_of(same_counter) == lock_of(first));
	FT_TRUE(lock_of(apart) != lock_of(first));

	/* A write to the region may come through any endpoint, even one that is opened later. */
	FT_OK(fi_mr_bind(region, &(*counter)->fid, FI_REMOTE_WRITE));
	FT_TRUE(lock_of(apart) == lock_of(first));
	apart = start_without_progress_thread(first, false);
	FT_TRUE(lock_of(apart) == lock_of(first));
}
