/* SPDX-License-Identifier: BSD-2-Clause */
/* Reads and writes that need nothing from rank 1, their target, and those that still need it. */
#include "api/direct_common.h"
#include "api/mock_knem.h"
#include "harness/hook.h"

FT_TEST(direct, stopped_target, .on = DIRECT_ON)
{
	struct ft_node *node = START(FI_ORDER_RAW);
	char *buf = window(node, 3 * (size_t)LARGE);
	uint64_t ops = 0;

	stop_target();
	EACH_SIZE(len) {
		for (enum xfer_form form = 0; form <= INJECT && ft_is(0); form++) {
			if (form == WITH_DATA || (form == INJECT && len > INJECT_SIZE) ||
			    (!len && needs_grants()))
				continue;
			ft_case("%zu bytes by form %d", len, form);
			DONE(WRITE(node, .len = len, .form = form, .key = KEY, .offset = 5,
				   .seed = ++ops));
			READ_AS(READ(node, .len = len, .form = form % 3, .key = KEY, .offset = 5),
				ops);
		}
	}
	DONE(WRITE(node, .len = 3 * (size_t)LARGE, .form = VECTOR, .key = KEY, .seed = 9));
	resume_target();
	if (ft_is(1))
		ft_verify(buf, 3 * (size_t)LARGE, 9);
	expect_direct(node, 2 * ops + 1);
}

FT_TEST(direct, knem_stopped_target, .on = FT_SHM)
{
	with_mock_knem(direct_stopped_target);
}

/* The initiator has never used these regions, and the target never polls once it has made them. */
FT_TEST(direct, many_regions, .on = FT_SHM)
{
	struct ft_node *node = START(0);
	size_t count = ft_scale(50000, 3000), step = count / 100;
	uint64_t *words = ft_zeroed(count * WORD);
	struct fid_mr **mr = ft_zeroed(count * sizeof(struct fid_mr *));

	if (needs_grants())
		ft_skip("KNEM needs the target for a region's first use");
	for (size_t i = 0; ft_is(1) && i < count; i++)
		FT_OK(fi_mr_reg(node->domain, &words[i], WORD, REMOTE_ACCESS, 0, i << 20, 0, &mr[i],
				NULL));
	for (size_t i = 0; ft_is(1) && i < count; i++)
		if (i % (2 * step))
			FT_OK(fi_close(&mr[i]->fid));
	stop_target();
	for (size_t i = 0; i < count; i += step)
		FAILED(WRITE(node, .len = WORD, .key = i << 20, .seed = i + 1),
		       i % (2 * step) ? FI_EKEYREJECTED : 0);
	resume_target();
	for (size_t i = 0; ft_is(1) && i < count; i += 2 * step) {
		ft_verify(&words[i], WORD, i + 1);
		FT_EQ(words[i + step], 0);
		FT_OK(fi_close(&mr[i]->fid));
	}
	expect_direct(node, 50);
}

/* The first read is of the table's root. The target then replaces the array that it names. */
static ssize_t read_and_let_grow(pid_t pid, const struct iovec *local, unsigned long locals,
				 const struct iovec *remote, unsigned long remotes,
				 unsigned long flags)
{
	ssize_t moved = process_vm_readv(pid, local, locals, remote, remotes, flags);

	board->entered = true;
	while (!board->done)
		ft_relax();
	return moved;
}

FT_TEST(direct, table_grows_during_a_search, .on = FT_SHM)
{
	struct ft_node *node = (need_cma(), START(0));
	char *buf = window(node, MEDIUM);
	struct xfer *write;

	ft_barrier_idle();
	if (ft_is(0))
		FT_TRUE(ft_hook("process_vm_readv", read_and_let_grow));
	/* The fence rules out the short cut, after whose failure the send queue would try again. */
	write = WRITE(node, .len = MEDIUM, .key = KEY, .flags = FI_FENCE, .seed = 1);
	while (!board->entered)
		ft_relax();
	for (uint64_t key = OTHER_KEY; ft_is(1) && key < OTHER_KEY + 200; key++)
		ft_expose(node, buf, MEDIUM, REMOTE_ACCESS, key);
	board->done = true;
	expect_direct(node, 1);
	DONE(write);
	ft_barrier_idle();
	if (ft_is(1))
		ft_verify(buf, MEDIUM, 1);
}

FT_TEST(direct, refused_without_the_target, .on = FT_SHM)
{
	enum { READ_ONLY = 1, WRITE_ONLY, LOCAL, UNKNOWN };
	struct ft_node *node = START(0);
	char *buf = window(node, LARGE);

	if (needs_grants())
		ft_skip("under KNEM only the target refuses");
	ft_expose(node, buf, LARGE, FI_REMOTE_READ, READ_ONLY);
	ft_expose(node, buf, LARGE, FI_REMOTE_WRITE, WRITE_ONLY);
	ft_expose(node, buf, LARGE, FI_SEND, LOCAL);
	for (int recalled = 0; recalled < 2; recalled++) {
		EACH_CLASS(len) {
			struct xfer *xfer[6];

			if (recalled)
				lure_into_frames(node);
			stop_target();
			xfer[0] = WRITE(node, .len = len, .key = UNKNOWN);
			xfer[1] = WRITE(node, .len = len, .key = KEY, .offset = LARGE - len + 1);
			xfer[2] = READ(node, .len = len, .key = KEY, .offset = UINT64_MAX - 1);
			xfer[3] = WRITE(node, .len = len, .key = READ_ONLY);
			xfer[4] = READ(node, .len = len, .key = WRITE_ONLY);
			xfer[5] = WRITE(node, .len = len, .key = LOCAL);
			for (size_t i = 0; i < FT_COUNT(xfer); i++)
				FAILED(xfer[i], i ? FI_EACCES : FI_EKEYREJECTED);
			resume_target();
		}
	}
	USABLE(node);
	FT_TRUE(STAILQ_EMPTY(&node->unclaimed));
	ft_verify_blank(buf, LARGE);
	expect_direct(node, 0);
}

/* The counter comes after the initiator has reached the region directly. */
static void counted_from_now_on(bool on_region)
{
	struct ft_node *node = start_direct(0, (struct ft_setup){ .caps = FI_RMA_EVENT });
	struct fid_mr *mr = ft_expose(node, ft_pattern(LARGE, 1), LARGE, REMOTE_ACCESS, KEY);
	struct fid_cntr **cntr = &node->cntr[FT_REMOTE_WRITE];

	first_use(node, KEY);
	DONE(WRITE(node, .len = LARGE, .key = KEY));
	expect_direct(node, 1);
	ft_barrier();
	FT_OK(fi_cntr_open(node->domain, &(struct fi_cntr_attr){ 0 }, cntr, NULL));
	FT_OK(on_region ? fi_mr_bind(mr, &(*cntr)->fid, FI_REMOTE_WRITE) :
			  fi_ep_bind(node->ep, &(*cntr)->fid, FI_REMOTE_WRITE));
	ft_barrier();
	EACH_CLASS(len)
		DONE(WRITE(node, .len = len, .key = KEY, .seed = 2));
	if (ft_is(1))
		FT_UNTIL(fi_cntr_read(*cntr) == 3);
	expect_direct(node, 1);
	first_use(node, KEY);
	stop_target();
	READ_AS(READ(node, .len = LARGE, .key = KEY), 2);
	resume_target();
}

FT_TEST(direct, ends_when_a_region_is_counted, .on = DIRECT_ON)
{
	counted_from_now_on(true);
}

FT_TEST(direct, ends_when_an_endpoint_is_counted, .on = DIRECT_ON)
{
	counted_from_now_on(false);
}

/* Such a target shows no count, so nothing would tell that it has taken the message in. */
FT_TEST(direct, no_wait_for_a_target_that_counts_all, .on = FT_SHM)
{
	struct ft_node *node =
		start_direct(FI_ORDER_WAS, (struct ft_setup){ .caps = FI_RMA_EVENT });
	struct fid_cntr **writes = &node->cntr[FT_REMOTE_WRITE];

	need_two_cpus();
	window(node, MEDIUM);
	FT_OK(fi_cntr_open(node->domain, &(struct fi_cntr_attr){ 0 }, writes, NULL));
	FT_OK(fi_ep_bind(node->ep, &(*writes)->fid, FI_REMOTE_READ | FI_REMOTE_WRITE));
	for (uint64_t round = 1; round <= 50; round++) {
		struct xfer *write = XFER(node, XFER_WRITE, .len = MEDIUM, .key = KEY);

		ft_barrier();
		DELIVERED(SEND(node, .len = 1, .form = INJECT), RECV(node, .len = 1));
		while (ft_is(1) && fi_cntr_read(*writes) < round)
			board->entered = round;
		if (ft_is(0)) {
			while (board->entered != round)
				ft_relax();
			ft_sleep(0.0005);
		}
		/* The write must go though its initiator does not poll. */
		xfer_post(write);
		ft_barrier_idle();
		DONE(write);
	}
	expect_direct(node, 0);
}
