/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What a node holds after an all-to-all among many local ranks. These tests give the figures in
 * zrndv_memory(7); -v shows them. There are more ranks than the harness has room for, so its one
 * rank forks them.
 */
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "harness/hook.h"
#include "harness/usage.h"
#include "harness/xfer.h"

enum { RANKS_MAX = 256, LEN = 1 << 20, SHIFT = 8, PATTERN_LEN = LEN + RANKS_MAX * SHIFT };

/* What one rank holds, or the sum or the maximum of that. Memory is in bytes. */
enum { SHARED, PRIVATE, PAGE_TABLES, RESIDENT, DESCRIPTORS, MAPPINGS, FIGURES };

struct board {
	pthread_barrier_t all; /* of the ranks and their parent */
	atomic_int finished;
	struct ft_name name[RANKS_MAX];
	size_t held[RANKS_MAX][FIGURES];
};

struct figures {
	size_t sum[FIGURES], most[FIGURES];
	size_t node; /* all that the ranks hold, with a shared page counted once */
};

static int ranks;
static struct board *board;

/* A memfd may have pages that no process has touched, so only its size in blocks tells all. */
static int memfds[4 * RANKS_MAX];
static size_t memfd_count;

static int kept_memfd_create(const char *name, unsigned int flags)
{
	int fd = memfd_create(name, flags);

	FT_TRUE(memfd_count < FT_COUNT(memfds));
	FT_SYS(memfds[memfd_count++] = dup(fd));
	return fd;
}

/* Closes the memfds. One that the provider has dropped counts too, which errs on the safe side. */
static size_t memfd_bytes(void)
{
	size_t bytes = 0;
	struct stat file;

	while (memfd_count--) {
		FT_SYS(fstat(memfds[memfd_count], &file));
		bytes += (size_t)file.st_blocks * 512;
		close(memfds[memfd_count]);
	}
	return bytes;
}

static size_t slab_bytes(void)
{
	FILE *file = fopen("/proc/meminfo", "re");
	char line[128];
	size_t kib = 0;

	FT_TRUE(file);
	while (fgets(line, sizeof(line), file))
		if (!strncmp(line, "Slab:", 5))
			kib = strtoull(line + 5, NULL, 10);
	fclose(file);
	return kib * FT_KIB;
}

/* Each rank sends the same pattern from an offset of its own, so one buffer checks them all. */
static void all_to_all(struct ft_node *node, int me, const fi_addr_t *peer, bool at_once)
{
	char *out = mmap(NULL, PATTERN_LEN + LEN, PROT_READ | PROT_WRITE,
			 MAP_PRIVATE | MAP_ANONYMOUS, -1, 0),
	     *in = out + PATTERN_LEN;
	struct ft_op *send =
		(struct ft_op *)mmap(NULL, ranks * sizeof(*send), PROT_READ | PROT_WRITE,
				     MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	FT_TRUE(out != MAP_FAILED && send != MAP_FAILED);
	ft_fill(out, PATTERN_LEN, 1);
	for (int step = 1, posted = 1; step < ranks; step++) {
		size_t from = (me + ranks - step) % ranks;
		struct ft_op recv = { 0 };

		for (; posted < (at_once ? ranks : step + 1); posted++)
			FT_POST(fi_tsend(node->ep, out + (size_t)me * SHIFT, LEN, NULL,
					 peer[(me + posted) % ranks], me, &send[posted]));
		FT_POST(fi_trecv(node->ep, in, LEN, NULL, FI_ADDR_UNSPEC, from, 0, &recv));
		ft_done(&recv);
		FT_CHECK(!memcmp(in, out + from * SHIFT, LEN), "wrong bytes from rank %zu", from);
	}
	for (int step = 1; step < ranks; step++)
		ft_done(&send[step]);
	FT_EQ(ft_path_bytes(node, "shm", NULL), (size_t)2 * (ranks - 1) * LEN);
	munmap(out, PATTERN_LEN + LEN);
	munmap(send, ranks * sizeof(*send));
}

static _Noreturn void rank_main(int me, bool at_once)
{
	size_t *held = board->held[me], inherited = ft_status("RssAnon:"), descriptors;
	fi_addr_t peer[RANKS_MAX];
	struct ft_node *node;

	prctl(PR_SET_PDEATHSIG, SIGKILL);
	pthread_barrier_wait(&board->all);
	pthread_barrier_wait(&board->all);
	node = ft_open(NULL);
	descriptors = ft_descriptors(NULL);
	FT_TRUE(ft_hook("memfd_create", kept_memfd_create));
	board->name[me] = ft_name_of(node);
	pthread_barrier_wait(&board->all);
	for (int rank = 0; rank < ranks; rank++)
		peer[rank] = ft_insert(node, &board->name[rank]);
	all_to_all(node, me, peer, at_once);
	board->finished++;
	FT_UNTIL(board->finished == ranks);
	pthread_barrier_wait(&board->all);

	held[SHARED] = memfd_bytes();
	held[PRIVATE] = (ft_status("RssAnon:") - inherited) * FT_KIB;
	held[PAGE_TABLES] = ft_status("VmPTE:") * FT_KIB;
	held[RESIDENT] = ft_status("VmRSS:") * FT_KIB;
	held[DESCRIPTORS] = ft_descriptors(NULL) - descriptors;
	held[MAPPINGS] = ft_segments(NULL);
	pthread_barrier_wait(&board->all);
	pthread_barrier_wait(&board->all);
	ft_close(node);
	_exit(EXIT_SUCCESS);
}

static double mib(size_t bytes)
{
	return (double)bytes / FT_MIB;
}

static struct figures measure(int count, bool at_once)
{
	struct figures got = { 0 };
	pthread_barrierattr_t attr;
	size_t slab;
	int status;

	ranks = count;
	board = memset(ft_shared(), 0, sizeof(*board));
	pthread_barrierattr_init(&attr);
	pthread_barrierattr_setpshared(&attr, PTHREAD_PROCESS_SHARED);
	FT_OK(pthread_barrier_init(&board->all, &attr, ranks + 1));
	fflush(stdout);
	for (int rank = 0; rank < ranks; rank++) {
		pid_t child = fork();

		FT_SYS(child);
		if (!child)
			rank_main(rank, at_once);
	}
	pthread_barrier_wait(&board->all);
	slab = slab_bytes();
	for (int i = 0; i < 4; i++)
		pthread_barrier_wait(&board->all);
	slab = MAX(slab_bytes(), slab) - slab;
	pthread_barrier_wait(&board->all);

	for (int rank = 0; rank < ranks; rank++) {
		FT_TRUE(wait(&status) > 0 && !status);
		for (int i = 0; i < FIGURES; i++) {
			got.sum[i] += board->held[rank][i];
			got.most[i] = MAX(got.most[i], board->held[rank][i]);
		}
	}
	got.node = got.sum[SHARED] + got.sum[PRIVATE] + got.sum[PAGE_TABLES];
	/* The kernel's own objects are counted for the whole host, so they are only shown. */
	printf("%d ranks, %s: the node holds %.0f MiB (shared %.0f, private %.0f, page tables "
	       "%.0f) "
	       "and %.0f in the kernel's slabs; a rank at most %.1f MiB resident, %zu descriptors, "
	       "%zu mappings\n",
	       ranks, at_once ? "all at once" : "in steps", mib(got.node), mib(got.sum[SHARED]),
	       mib(got.sum[PRIVATE]), mib(got.sum[PAGE_TABLES]), mib(slab), mib(got.most[RESIDENT]),
	       got.most[DESCRIPTORS], got.most[MAPPINGS]);
	return got;
}

/* Beside one for each peer: the arena's, and KNEM's if it is there. */
enum { OTHER_DESCRIPTORS = 2 };

static void expect_figures(int count, bool at_once, size_t node_mib, size_t shared_kib_each)
{
	struct figures got = measure(count, at_once);

	FT_CHECK(got.node <= node_mib * FT_MIB, "the node holds %.0f MiB", mib(got.node));
	FT_CHECK(got.sum[SHARED] <= count * shared_kib_each * FT_KIB, "%.0f MiB are shared",
		 mib(got.sum[SHARED]));
	FT_CHECK(got.most[RESIDENT] <= 48 * FT_MIB, "a rank has %.0f MiB resident",
		 mib(got.most[RESIDENT]));
	FT_CHECK(got.most[DESCRIPTORS] <= (size_t)count - 1 + OTHER_DESCRIPTORS,
		 "a rank has %zu descriptors", got.most[DESCRIPTORS]);
}

/* Here every link has a ring, and each rank may have its whole pool and its shuttles. */
FT_TEST(full_node, of_16, .on = FT_SHM, .ranks = 1)
{
	expect_figures(16, false, 160, 7 << 10);
	expect_figures(16, true, 160, 7 << 10);
}

/* From here on, the same bound on each rank's shared memory shows that it grows with the ranks. */
enum { SHARED_KIB_EACH = 896 };

FT_TEST(full_node, of_48, .on = FT_SHM, .ranks = 1)
{
	expect_figures(48, true, 150, SHARED_KIB_EACH);
}

FT_TEST(full_node, of_128_in_steps, .on = FT_SHM, .ranks = 1, .by_name = true, .seconds = 300)
{
	expect_figures(128, false, 400, SHARED_KIB_EACH);
}

FT_TEST(full_node, of_128_at_once, .on = FT_SHM, .ranks = 1, .by_name = true, .seconds = 300)
{
	expect_figures(128, true, 400, SHARED_KIB_EACH);
}

FT_TEST(full_node, of_256_in_steps, .on = FT_SHM, .ranks = 1, .by_name = true, .seconds = 900)
{
	expect_figures(256, false, 800, SHARED_KIB_EACH);
}
