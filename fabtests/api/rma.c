/* SPDX-License-Identifier: BSD-2-Clause */
/* fi_read and fi_write, with rank 1 as the target: forms, refusals and order. */
#include "harness/rma.h"
#include "harness/xfer.h"

enum { EDGE = 33 };

static void expect_short(struct ft_node *node)
{
	if (!ft_went_directly(node, 1))
		ft_expect_path(node, "eager");
}

static void expect_data_entry(struct ft_node *node, uint64_t data, size_t len)
{
	struct ft_op seen;

	ft_next(node, &seen);
	FT_EQ(seen.entry.err, 0);
	FT_TRUE(!seen.entry.op_context);
	FT_EQ(seen.entry.flags, FI_RMA | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA);
	FT_EQ(seen.entry.data, data);
	FT_EQ(seen.entry.len, len);
	FT_EQ(seen.source, node->peer[0]);
}

FT_TEST(rma, write, .on = FT_ANY)
{
	struct ft_node *node = ft_start(NULL);
	char *buf = xfer_window(node, LARGE + 2 * EDGE);

	EACH_SIZE(len) {
		for (enum xfer_form form = 0; form < (len > INJECT_SIZE ? INJECT : FORMS); form++) {
			uint64_t seed = len * FORMS + form + 1;

			if (ft_opt.slow && len > MEDIUM && form != len % INJECT)
				continue;
			ft_case("%zu bytes by form %d", len, form);
			DONE(WRITE(node, .len = len, .form = form, .key = KEY, .offset = EDGE,
				   .seed = seed, .data = ~seed));
			if (form != WITH_DATA && form != INJECT_DATA)
				DELIVERED(SEND(node, .flags = FI_FENCE, .seed = 1), RECV(node));
			else if (ft_is(1))
				expect_data_entry(node, ~seed, len);
			if (ft_is(1)) {
				ft_verify_blank(buf, EDGE);
				ft_verify(buf + EDGE, len, seed);
				ft_verify_blank(buf + EDGE + len, EDGE);
				memset(buf + EDGE, FT_BLANK, len);
			}
			ft_barrier();
		}
	}
	FT_TRUE(STAILQ_EMPTY(&node->unclaimed));
	ft_expect_long_rma(node);
}

FT_TEST(rma, read, .on = FT_ANY)
{
	struct ft_node *node = ft_start(NULL);
	char *buf = xfer_window(node, LARGE + EDGE);

	ft_fill(buf + EDGE, LARGE, 5);
	ft_barrier();
	EACH_SIZE(len) {
		for (enum xfer_form form = 0; form <= MESSAGE; form++) {
			ft_case("%zu bytes by form %d", len, form);
			READ_AS(READ(node, .len = len, .form = form, .key = KEY, .offset = EDGE),
				5);
		}
	}
	ft_barrier();
	expect_short(node);
	ft_expect_long_rma(node);
}

/* Eight local pieces against eight remote ones, cut elsewhere and each in its own region. */
FT_TEST(rma, scattered, .on = FT_ANY)
{
	struct ft_node *node = ft_start(NULL);
	uint64_t random = ft_opt.seed, key = 0;

	for (size_t round = 0; round < ft_scale(30, 6); round++) {
		size_t len = xfer_classes[round % 3];
		struct ft_vec far = ft_vec_cut(len, FT_IOV_MAX, &random);
		struct ft_vec out = ft_vec_cut(len, 1 + round % FT_IOV_MAX, &random);
		struct ft_vec in = ft_vec_cut(len, FT_IOV_MAX, &random);
		struct fi_rma_iov targets[FT_IOV_MAX];
		struct ft_op write = { 0 }, read = { 0 };
		struct fi_msg_rma msg = { out.iov, NULL,       out.count, node->peer[1],
					  targets, FT_IOV_MAX, &write,	  0 };

		for (size_t i = 0; i < FT_IOV_MAX; i++) {
			targets[i] = (struct fi_rma_iov){ i, far.iov[i].iov_len, ++key };
			ft_expose(node, (char *)far.iov[i].iov_base - i, far.iov[i].iov_len + i,
				  REMOTE_ACCESS, key);
		}
		ft_vec_fill(&out, round);
		ft_barrier();
		if (ft_is(0)) {
			FT_POST(fi_writemsg(node->ep, &msg, FI_DELIVERY_COMPLETE));
			ft_done(&write);
			msg.msg_iov = in.iov;
			msg.iov_count = in.count;
			msg.context = &read;
			FT_POST(fi_readmsg(node->ep, &msg, 0));
			ft_done(&read);
			ft_vec_verify(&in, len, round);
		}
		ft_barrier();
		if (ft_is(1))
			ft_vec_verify(&far, len, round);
	}
	ft_expect_long_rma(node);
}

FT_TEST(rma, no_buffer, .on = FT_ANY)
{
	struct ft_node *node = ft_start(NULL);
	struct ft_op write = { 0 }, read = { 0 };

	xfer_window(node, SMALL);
	if (ft_is(0)) {
		FT_POST(fi_writev(node->ep, NULL, NULL, 0, node->peer[1], 0, KEY, &write));
		FT_POST(fi_read(node->ep, NULL, 0, NULL, node->peer[1], SMALL, KEY, &read));
		FT_POST(fi_inject_writedata(node->ep, NULL, 0, 9, node->peer[1], 0, KEY));
		ft_done(&write);
		ft_done(&read);
	}
	if (ft_is(1))
		expect_data_entry(node, 9, 0);
	ft_expect_path(node, "eager");
}

FT_TEST(rma, data_uses_no_receive, .on = FT_ANY)
{
	struct ft_node *node = ft_start(NULL);
	struct xfer *recv = RECV(node, .len = SMALL);

	xfer_window(node, LARGE);
	EACH_CLASS(len) {
		DONE(WRITE(node, .len = len, .key = KEY, .flags = FI_REMOTE_CQ_DATA, .data = len));
		if (ft_is(1))
			expect_data_entry(node, len, len);
	}
	PENDING(recv);
	DELIVERED(SEND(node, .len = SMALL), recv);
	ft_expect_long_rma(node);
}

static void refused(struct ft_node *node, size_t len, uint64_t key, uint64_t offset, int err)
{
	ft_case("%zu bytes at %#llx under key %d", len, (unsigned long long)offset, (int)key);
	FAILED(WRITE(node, .len = len, .key = key, .offset = offset), err);
	FAILED(WRITE(node, .len = len, .key = key, .offset = offset, .form = WITH_DATA), err);
	FAILED(READ(node, .len = len, .key = key, .offset = offset, .form = VECTOR), err);
}

/* The initiator gets the error, the target gets no entry, and no byte moves. */
FT_TEST(rma, refused, .on = FT_ANY)
{
	enum { READ_ONLY = 1, WRITE_ONLY, UNKNOWN };
	struct ft_node *node = ft_start(NULL);
	char *buf = ft_alloc(2 * (size_t)LARGE), *secret = ft_pattern(LARGE, 1);

	ft_expose(node, buf, LARGE, FI_REMOTE_READ, READ_ONLY);
	ft_expose(node, secret, LARGE, FI_REMOTE_WRITE, WRITE_ONLY);
	ft_expose(node, buf, LARGE, REMOTE_ACCESS, KEY);
	ft_barrier();
	EACH_CLASS(len) {
		refused(node, len, UNKNOWN, 0, FI_EKEYREJECTED);
		refused(node, len, KEY | UINT64_C(1) << 32, 0, FI_EKEYREJECTED);
		refused(node, len, KEY, LARGE - len + 1, FI_EACCES);
		refused(node, len, KEY, UINT64_MAX - len / 2, FI_EACCES);
		refused(node, len, KEY, (uintptr_t)buf, FI_EACCES);
		FAILED(WRITE(node, .len = len, .key = READ_ONLY), FI_EACCES);
		FAILED(READ(node, .len = len, .key = WRITE_ONLY), FI_EACCES);
	}
	ft_barrier();
	ft_progress();
	FT_TRUE(STAILQ_EMPTY(&node->unclaimed));
	ft_verify_blank(buf, 2 * (size_t)LARGE);
	USABLE(node);
}

FT_TEST(rma, last_piece_refused, .on = FT_ANY)
{
	struct ft_node *node = ft_start(NULL);
	char *buf = xfer_window(node, LARGE);

	EACH_CLASS(len) {
		struct iovec iov = { ft_pattern(len, 1), len };
		struct fi_rma_iov targets[] = { { 0, len - 1, KEY }, { LARGE, 1, KEY } };
		struct ft_op write = { 0 }, read = { 0 };
		struct fi_msg_rma msg = { &iov, NULL, 1, node->peer[1], targets, 2, &write, 0 };

		if (!ft_is(0))
			continue;
		FT_POST(fi_writemsg(node->ep, &msg, 0));
		ft_failed(&write, FI_EACCES);
		msg.context = &read;
		FT_POST(fi_readmsg(node->ep, &msg, 0));
		ft_failed(&read, FI_EACCES);
		ft_verify(iov.iov_base, len, 1);
	}
	USABLE(node);
	ft_verify_blank(buf, LARGE);
}

/* An inject has no entry for success, but it has one for failure. */
FT_TEST(rma, inject_refused, .on = FT_ANY)
{
	struct ft_node *node = ft_start(NULL);
	struct ft_op seen;

	DONE(WRITE(node, .len = SMALL, .form = INJECT, .key = KEY));
	if (ft_is(0)) {
		ft_next(node, &seen);
		FT_EQ(seen.entry.err, FI_EKEYREJECTED);
		FT_EQ(seen.entry.flags, FI_RMA | FI_WRITE);
	}
	USABLE(node);
}

/* With the ordering bits, no operation waits for the one before, and sizes still mix. */
FT_TEST(rma, ordered, .on = FT_ANY)
{
	const uint64_t order = FI_ORDER_RAW | FI_ORDER_WAW | FI_ORDER_WAR | FI_ORDER_SAW;
	struct fi_info *hints = ft_hints();
	struct ft_node *node;
	char *buf;

	hints->tx_attr->msg_order |= order;
	hints->rx_attr->msg_order |= order;
	node = ft_start(&(struct ft_setup){ .hints = hints });
	FT_EQ(node->info->tx_attr->msg_order & order, order);
	FT_TRUE(node->info->ep_attr->max_order_raw_size >= LARGE);
	FT_TRUE(node->info->ep_attr->max_order_waw_size >= LARGE);
	FT_TRUE(node->info->ep_attr->max_order_war_size >= LARGE);
	buf = xfer_window(node, LARGE);
	for (uint64_t round = 0; round < ft_scale(45, 9); round++) {
		size_t first = xfer_classes[round % 3], second = xfer_classes[round / 3 % 3];
		size_t both = first < second ? first : second;
		struct xfer *write = WRITE(node, .len = first, .key = KEY, .seed = 2 * round + 1);
		struct xfer *read = READ(node, .len = first, .key = KEY);
		struct xfer *rewrite =
			WRITE(node, .len = second, .key = KEY, .seed = 2 * round + 2);
		struct xfer *send = SEND(node, .len = SMALL);

		ft_case("%zu bytes, then %zu", first, second);
		RECEIVED(RECV(node, .len = SMALL), send);
		if (ft_is(1)) {
			ft_verify(buf, second, 2 * round + 2);
			FT_AT(ft_check_pattern(buf + both, first - both, 2 * round + 1, both));
		}
		READ_AS(read, 2 * round + 1);
		DONE(write);
		DONE(rewrite);
		DONE(send);
		ft_barrier();
	}
	ft_expect_long_rma(node);
}

/* Both ranks fence at once, behind transfers that need the other's replies. */
FT_TEST(rma, crossed_fences, .on = FT_ANY)
{
	enum { ROUNDS = 8 };
	struct ft_node *node = ft_start(NULL);
	struct xfer *write[2 * ROUNDS], *read[2 * ROUNDS];

	xfer_window(node, 2 * (size_t)LARGE);
	for (int i = 0; i < 2 * ROUNDS; i++) {
		struct xfer plan = { .kind = XFER_WRITE,
				     .from = i % 2,
				     .offset = i % 2 * LARGE,
				     .key = KEY,
				     .len = LARGE,
				     .seed = i + 1,
				     .flags = FI_FENCE };

		write[i] = FT_AT(xfer_post(xfer_new(node, &plan)));
		plan.kind = XFER_READ;
		plan.len = xfer_classes[i % 3];
		read[i] = FT_AT(xfer_post(xfer_new(node, &plan)));
	}
	for (int i = 0; i < 2 * ROUNDS; i++) {
		READ_AS(read[i], i + 1);
		DONE(write[i]);
	}
	ft_expect_long_rma(node);
}

/* More reads at once than any ring has room to answer, in both directions. */
FT_TEST(rma, many_reads)
{
	enum { COUNT = 4000 };
	struct ft_node *node = ft_start(NULL);
	size_t count = ft_scale(COUNT, COUNT / 10);
	struct xfer *read[COUNT];

	ft_fill(xfer_window(node, MEDIUM), MEDIUM, 3);
	ft_barrier();
	for (size_t i = 0; i < count; i++)
		read[i] = READ(node, .from = ft_rank, .len = xfer_classes[i % 2], .key = KEY);
	for (size_t i = 0; i < count; i++)
		READ_AS(read[i], 3);
	expect_short(node);
}
