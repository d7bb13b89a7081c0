/* SPDX-License-Identifier: BSD-2-Clause */
/* Tests of direct reads and writes over RC, which need nothing from the target's processor. */
#include <infiniband/verbs.h>
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#include "harness/stop.h"
#include "verbs/lab.h"

enum { WRITES = 100, STRIDE = 40 << 10, WINDOW = WRITES * STRIDE };

static size_t length_of(size_t i)
{
	static const size_t lengths[] = { STRIDE, 1, 8, 300, 4096, 8705 };

	return lengths[i % FT_COUNT(lengths)];
}

static char *window;
static unsigned int registrations;

static struct ibv_mr *count_registrations(struct ibv_pd *pd, void *at, size_t len, uint64_t iova,
					  unsigned int access)
{
	registrations += (char *)at < window + WINDOW && window < (char *)at + len;
	return ibv_reg_mr_iova2(pd, at, len, iova, access);
}

static void write_to_a_stopped_target(int flags, int fd)
{
	struct ft_node *node = ft_start(NULL);
	struct xfer *write[WRITES];

	window = mmap(NULL, WINDOW, PROT_READ | PROT_WRITE, flags, fd, 0);
	FT_TRUE(window != MAP_FAILED);
	registrations = 0;
	lab_hook("ibv_reg_mr_iova2", count_registrations);
	ft_expose(node, window, WINDOW, REMOTE_ACCESS, KEY);
	ft_barrier();
	DONE(WRITE(node, .len = length_of(0), .key = KEY, .seed = 1,
		   .flags = FI_DELIVERY_COMPLETE));
	ft_barrier();
	if (ft_is(1))
		raise(SIGSTOP);
	while (ft_is(0) && !ft_is_stopped(1))
		ft_relax();

	for (size_t i = 1; i < WRITES; i++)
		write[i] = WRITE(node, .len = length_of(i), .key = KEY, .offset = i * STRIDE,
				 .seed = 1 + i, .form = i % 3,
				 .flags = i % 5 ? 0 : FI_DELIVERY_COMPLETE);
	for (size_t i = 1; i < WRITES; i++)
		DONE(write[i]);
	for (size_t i = 0; i < 12; i++)
		READ_AS(READ(node, .len = length_of(i), .key = KEY, .offset = i * STRIDE,
			     .form = i / 4),
			1 + i);
	if (ft_is(0)) {
		FT_TRUE(ft_is_stopped(1));
		FT_EQ(ft_path_ops(node, "rc", "direct"), WRITES - 1 + 12);
		FT_EQ(ft_event(node, "rdma_write"), WRITES - 1);
		FT_SYS(kill(ft_pid(1), SIGCONT));
	}
	ft_barrier();
	for (size_t i = 0; ft_is(1) && i < WRITES; i++)
		ft_verify(window + i * STRIDE, length_of(i), 1 + i);
	/* One is granted, and one served the first write's rendezvous. */
	FT_EQ(registrations, ft_is(1) ? 2 : 0);
	ft_close(node);
}

LAB_TEST(direct, hundred_writes_to_a_stopped_target, .on = FT_RC)
{
	int file = memfd_create("window", 0);

	FT_SYS(ftruncate(file, WINDOW));
	write_to_a_stopped_target(MAP_PRIVATE | MAP_ANONYMOUS, -1);
	write_to_a_stopped_target(MAP_SHARED, file);
}

/* The initiator has not polled since the key changed hands, so it learns that from the device. */
LAB_TEST(direct, stale_grant_stores_nothing, .on = FT_RC)
{
	enum { COUNT = 6, LEN = COUNT * SMALL };
	struct ft_node *node = ft_start(NULL);
	char *first = lab_map(LEN), *second = lab_map(LEN);
	struct xfer *write[COUNT];
	struct fid_mr *mr;

	FT_OK(fi_mr_reg(node->domain, first, LEN, REMOTE_ACCESS, 0, KEY, 0, &mr, NULL));
	ft_barrier();
	for (int i = 0; i < 2; i++)
		DONE(WRITE(node, .len = LEN, .key = KEY, .seed = 1, .flags = FI_DELIVERY_COMPLETE));
	FT_EQ(ft_path_ops(node, "rc", "direct"), ft_is(0));
	ft_barrier();
	ft_barrier_idle();
	FT_OK(fi_close(&mr->fid));
	ft_expose(node, second, LEN, REMOTE_ACCESS, KEY);
	ft_barrier_idle();
	for (int i = 0; i < COUNT; i++)
		write[i] = WRITE(node, .len = SMALL, .key = KEY, .offset = i * SMALL, .seed = 2 + i,
				 .flags = FI_DELIVERY_COMPLETE);
	for (int i = 0; i < COUNT; i++)
		DONE(write[i]);
	FT_EQ(ft_event(node, "direct_failed") > 0, ft_is(0));
	FT_UNTIL(ft_event(node, "rc_rebuilt"));
	ft_barrier();
	for (int i = 0; ft_is(1) && i < COUNT; i++)
		ft_verify(second + i * SMALL, SMALL, 2 + i);
	if (ft_is(1))
		ft_verify(first, LEN, 1);
	ft_barrier();
	for (int i = 0; i < 2; i++)
		DONE(WRITE(node, .len = LEN, .key = KEY, .flags = FI_DELIVERY_COMPLETE));
	FT_EQ(ft_path_ops(node, "rc", "direct") > 1, ft_is(0));
}
