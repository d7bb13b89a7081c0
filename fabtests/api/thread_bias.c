/* SPDX-License-Identifier: BSD-2-Clause */
/* The biased lock: one thread's data calls take no mutex, and other threads can still get in. */
#include <linux/membarrier.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "api/thread_common.h"
#include "harness/confine.h"
#include "harness/hook.h"

static atomic_int working;
static atomic_uint control_rounds;

/* Enough regions to grow the table of keys, and objects that join the domain's lists. */
static void *control(void *argument)
{
	enum { REGIONS = 100 };
	struct ft_node *node = argument;
	struct fid_mr *mr[REGIONS];

	for (; working; control_rounds++) {
		struct ft_setup setup = {
			.sibling = node, .share_av = true, .share_cq = true, .counters = true
		};
		struct ft_node *sibling = ft_open(&setup);

		for (int i = 0; i < REGIONS; i++)
			FT_OK(fi_mr_reg(node->domain, mr, sizeof(mr), REMOTE_ACCESS, 0,
					KEY + 10 + i, 0, &mr[i], NULL));
		for (int i = 0; i < REGIONS; i++)
			FT_OK(fi_close(&mr[i]->fid));
		ft_close(sibling);
		FT_EQ(ft_event(node, "peer_lost"), 0);
		make_control_calls(node);
	}
	return NULL;
}

static void control_beside_data(struct ft_node *node)
{
	enum { WINDOW = 32 };
	uint64_t *words = ft_zeroed(WINDOW * sizeof(*words)), round = 0;
	fi_addr_t peer = node->peer[other_rank()];
	unsigned int goal = control_rounds + ft_scale(1000, 200);
	pthread_t thread;

	/* Two keys in turn, so that the target looks each one up. */
	for (int key = 0; key < 2; key++)
		ft_expose(node, ft_alloc(sizeof(*words)), sizeof(*words), REMOTE_ACCESS, KEY + key);
	ft_barrier();
	working = 1;
	FT_OK(pthread_create(&thread, NULL, control, node));
	for (; control_rounds < goal || round < rounds(); round++) {
		struct ft_op ops[WINDOW] = { 0 };

		for (int i = 0; i < WINDOW; i += 2) {
			words[i] = round * WINDOW + i;
			FT_POST(fi_write(node->ep, &words[i], sizeof(*words), NULL, peer, 0,
					 KEY + i / 2 % 2, &ops[i]));
			FT_POST(fi_read(node->ep, &words[i + 1], sizeof(*words), NULL, peer, 0,
					KEY + i / 2 % 2, &ops[i + 1]));
		}
		for (int i = 0; i < WINDOW; i++)
			ft_done(&ops[i]);
		for (int i = 0; i < WINDOW; i += 2)
			FT_EQ(words[i + 1], words[i]);
	}
	working = 0;
	ft_barrier();
	FT_OK(pthread_join(thread, NULL));
	/* They all go directly if the target is never seen to poll. */
	ft_expect_path(node, NULL);
	ft_barrier();
}

FT_TEST(thread, control_beside_data, .on = FT_ANY)
{
	control_beside_data(ft_start(NULL));
}

FT_TEST(thread, control_beside_a_blocking_read, .on = FT_ANY)
{
	control_beside_data(
		ft_start(&(struct ft_setup){ .wait = FI_WAIT_UNSPEC, .waiting = FT_IN_SREAD }));
}

FT_TEST(thread, control_without_membarrier, .on = FT_SELF | FT_SHM)
{
	ft_deny(SYS_membarrier, EPERM);
	control_beside_data(ft_start(NULL));
}

static atomic_uint barriers;

static long noted_syscall(long number, long a, long b, long c, long d, long e, long f)
{
	long result = syscall(number, a, b, c, d, e, f);

	barriers +=
		number == SYS_membarrier && (int)a == MEMBARRIER_CMD_PRIVATE_EXPEDITED && !result;
	return result;
}

static void count_barriers(void)
{
	if (syscall(SYS_membarrier, MEMBARRIER_CMD_QUERY, 0, 0) < 0)
		ft_skip("the kernel refuses membarrier");
	FT_TRUE(ft_hook("syscall", noted_syscall));
}

static void *control_in_thread(void *node)
{
	make_control_calls(node);
	return NULL;
}

/* MPI libraries register memory on their data path, which must not cost a system call. */
FT_TEST(thread, only_a_second_thread_pays_for_control, .on = FT_SELF)
{
	struct ft_node *node = ft_start(NULL);
	pthread_t thread;

	count_barriers();
	USABLE(node);
	make_control_calls(node);
	USABLE(node);
	FT_EQ(barriers, 0);
	FT_OK(pthread_create(&thread, NULL, control_in_thread, node));
	FT_OK(pthread_join(thread, NULL));
	FT_EQ(barriers, 1);
}

static _Thread_local unsigned int mutexes;

static int counted_lock(pthread_mutex_t *lock)
{
	mutexes++;
	return pthread_mutex_lock(lock);
}

/* More data calls than a thread needs to become a lock's owner. */
enum { STREAK = 1500 };

/* Sends the node a word, in three data calls. */
static void send_to_self(struct ft_node *node, uint64_t word)
{
	struct fi_cq_tagged_entry entry;
	uint64_t got = 0;

	FT_OK(fi_recv(node->ep, &got, sizeof(got), NULL, FI_ADDR_UNSPEC, NULL));
	FT_OK(fi_inject(node->ep, &word, sizeof(word), node->peer[0]));
	while (fi_cq_read(node->cq, &entry, 1) != 1)
		;
	FT_EQ(got, word);
}

/* Goes on until STREAK data calls in a row have taken no mutex. The watchdog ends a vain try. */
static void *come_to_own(void *node)
{
	for (int clean = 0; clean < STREAK / 3; clean = mutexes ? 0 : clean + 1) {
		mutexes = 0;
		send_to_self(node, clean);
	}
	return NULL;
}

static struct ft_node *start_counted(enum fi_threading level, enum fi_progress progress)
{
	unsetenv("FI_ZRNDV_AUTO_PROGRESS");
	count_barriers();
	FT_TRUE(ft_hook("pthread_mutex_lock", counted_lock));
	return ft_start(&(struct ft_setup){ .threading = level, .progress = progress });
}

FT_TEST(thread, the_bias_follows_the_busy_thread, .on = FT_SELF)
{
	struct ft_node *node = start_counted(FI_THREAD_SAFE, FI_PROGRESS_MANUAL);
	pthread_t thread;

	come_to_own(node);
	FT_EQ(barriers, 0);
	FT_OK(pthread_create(&thread, NULL, come_to_own, node));
	FT_OK(pthread_join(thread, NULL));
	come_to_own(node);
	FT_EQ(barriers, 2);
	ft_expect_path(node, "eager");
}

FT_TEST(thread, a_polling_program_keeps_the_bias_from_the_progress_thread, .on = FT_SELF)
{
	for (int safe = 0; safe < 2; safe++) {
		struct ft_node *node =
			start_counted(safe ? FI_THREAD_SAFE : FI_THREAD_DOMAIN, FI_PROGRESS_AUTO);
		double clean_since = ft_now();

		/* The thread looks several times in this long. Being descheduled means another try.
		 */
		while (ft_now() < clean_since + 0.0025) {
			mutexes = 0;
			send_to_self(node, 1);
			if (mutexes)
				clean_since = ft_now();
		}
		ft_expect_path(node, "eager");
	}
}

enum { BURSTS = 10 };
static atomic_uint received;

/* Bursts that are long enough to win the bias, so that it is revoked in the midst of others'. */
static void *send_in_bursts(void *argument)
{
	struct ft_node *node = argument;
	struct fi_cq_tagged_entry entry;
	static uint64_t word;

	for (unsigned int i = 0; i < BURSTS * STREAK; i++) {
		FT_OK(fi_recv(node->ep, &word, sizeof(word), NULL, FI_ADDR_UNSPEC, NULL));
		FT_OK(fi_inject(node->ep, &i, sizeof(i), node->peer[0]));
		while (fi_cq_read(node->cq, &entry, 1) != 1)
			;
		atomic_fetch_add_explicit(&received, entry.len, memory_order_relaxed);
		if (!(i % STREAK))
			ft_sleep(0.001);
	}
	return NULL;
}

FT_TEST(thread, takes_the_bias_from_a_running_owner, .on = FT_SELF)
{
	struct ft_node *node = start_counted(FI_THREAD_SAFE, FI_PROGRESS_MANUAL);
	pthread_t threads[3];

	come_to_own(node);
	for (size_t i = 0; i < FT_COUNT(threads); i++)
		FT_OK(pthread_create(&threads[i], NULL, send_in_bursts, node));
	for (size_t i = 0; i < FT_COUNT(threads); i++)
		FT_OK(pthread_join(threads[i], NULL));
	FT_EQ(received, FT_COUNT(threads) * BURSTS * STREAK * sizeof(int));
	/* Each revocation has been paid for by a streak of calls. */
	FT_TRUE(barriers > 0 && barriers < FT_COUNT(threads) * BURSTS * STREAK / 100);
	ft_expect_path(node, "eager");
}
