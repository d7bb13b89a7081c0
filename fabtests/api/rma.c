/* SPDX-License-Identifier: BSD-2-Clause */
/* fi_read and fi_write, with rank 1 as the target: forms, refusals, order, and how bytes land. */
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <ucontext.h>

#include "harness/hook.h"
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

/*
 * A target that watches its region, and clears each byte the instant after it is stored. The
 * region is read-only: a store faults, runs once in single-step mode, and is then counted.
 */
enum { WATCHED = 24 << 10, TRAP_FLAG = 0x100, FILLER = 0x5a };

static struct {
	uint8_t *region;
	unsigned int steps;
	struct {
		uint8_t stores, value;
		unsigned int step;
	} byte[WATCHED];
} watch;

static void set_single_step(ucontext_t *context, bool on)
{
#ifdef __x86_64__
	context->uc_mcontext.gregs[REG_EFL] &= ~TRAP_FLAG;
	context->uc_mcontext.gregs[REG_EFL] |= on ? TRAP_FLAG : 0;
#endif
}

static void before_store(int number, siginfo_t *info, void *context)
{
	if ((uintptr_t)info->si_addr - (uintptr_t)watch.region >= WATCHED)
		signal(SIGSEGV, SIG_DFL);
	mprotect(watch.region, WATCHED, PROT_READ | PROT_WRITE);
	set_single_step(context, true);
}

static void after_store(int number, siginfo_t *info, void *context)
{
	static const uint8_t zeros[512];

	watch.steps++;
	for (size_t block = 0; block < WATCHED; block += sizeof(zeros)) {
		if (!memcmp(watch.region + block, zeros, sizeof(zeros)))
			continue;
		for (size_t i = block; i < block + sizeof(zeros); i++) {
			if (watch.region[i]) {
				watch.byte[i].stores++;
				watch.byte[i].value = watch.region[i];
				watch.byte[i].step = watch.steps;
				watch.region[i] = 0;
			}
		}
	}
	mprotect(watch.region, WATCHED, PROT_READ);
	set_single_step(context, false);
}

static struct ft_node *start_watching(const char *threshold)
{
	struct sigaction action = { .sa_sigaction = before_store, .sa_flags = SA_SIGINFO };
	struct ft_node *node;

	watch.region = mmap(NULL, WATCHED, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	FT_TRUE(watch.region != MAP_FAILED);
	FT_SYS(sigaction(SIGSEGV, &action, NULL));
	action.sa_sigaction = after_store;
	FT_SYS(sigaction(SIGTRAP, &action, NULL));
	*(volatile uint8_t *)watch.region = FILLER;
	if (!*(volatile unsigned int *)&watch.steps)
		ft_skip("it needs the single-step mode of x86-64, which valgrind lacks");
	watch.byte[0].stores = 0;
	setenv("FI_ZRNDV_RNDV_THRESHOLD", threshold, true);
	node = ft_start(NULL);
	ft_expose(node, watch.region, WATCHED, REMOTE_ACCESS, KEY);
	ft_barrier();
	return node;
}

/* The largest word, of at most 8 bytes, that is aligned at `at` and ends by `end`. */
static size_t word_at(size_t at, size_t end)
{
	size_t size = 8;

	while (at % size || at + size > end)
		size /= 2;
	return size;
}

/* Collective. Bytes from `start` to `end` were each stored once, and no aligned word in pieces. */
static void expect_stored_once(size_t start, size_t end)
{
	ft_barrier();
	for (size_t i = 0; ft_is(1) && i < WATCHED; i++) {
		bool written = i >= start && i < end;

		if (watch.byte[i].stores != written || (written && watch.byte[i].value != FILLER))
			ft_fail("byte %zu was stored %u times, last as %#x", i,
				watch.byte[i].stores, watch.byte[i].value);
		watch.byte[i].stores = 0;
	}
	for (size_t i = start; ft_is(1) && i < end; i += word_at(i, end))
		FT_CHECK(watch.byte[i].step == watch.byte[i + word_at(i, end) - 1].step,
			 "the word at %zu was torn", i);
	ft_barrier();
}

/* Writes `len` bytes at `at`, as one range or as two that meet at a word boundary. */
static void write_watched(struct ft_node *node, size_t at, size_t len, size_t ranges)
{
	static uint8_t source[WATCHED];
	size_t first = ranges > 1 ? (at + len / 2) / 8 * 8 - at : len;
	struct fi_rma_iov range[] = { { at, first, KEY }, { at + first, len - first, KEY } };
	struct iovec iov = { memset(source, FILLER, len), len };
	struct ft_op op = { 0 };
	struct fi_msg_rma msg = { &iov, NULL, 1, node->peer[1], range, ranges, &op, 0 };

	ft_case("%zu bytes at %zu, in %zu ranges", len, at, ranges);
	if (ft_is(0)) {
		FT_POST(fi_writemsg(node->ep, &msg, FI_DELIVERY_COMPLETE));
		ft_done(&op);
	}
	expect_stored_once(at, at + len);
}

FT_TEST(rma, stores_each_byte_once, .on = FT_ANY)
{
	static const size_t lengths[] = { 8, 1, 2, 3, 4, 7, 12, 16, 24, 33, 100, 255, 300, 4096 };
	static const size_t offsets[] = { 0, 1, 4, 6, 56 };
	struct ft_node *node = start_watching("");

	for (size_t i = 0; i < FT_COUNT(lengths); i++)
		for (size_t j = 0; j < ft_scale(FT_COUNT(offsets), 2); j++)
			write_watched(node, offsets[j], lengths[i], 1);
	write_watched(node, 3, 50, 2);
	write_watched(node, 3, 1000, 2);
	ft_expect_path(node, "eager");

	/* Over TCP it is the kernel that stores a longer write, and it would meet the protection.
	 */
	if (ft_opt.transport == FT_TCP)
		return;
	write_watched(node, 8, MEDIUM, 1);
	write_watched(node, 24, 20005, 2);
	if (ft_opt.transport == FT_SELF)
		ft_expect_rendezvous(node);
}

FT_TEST(rma, a_word_is_one_store_at_any_threshold, .on = FT_ANY)
{
	struct ft_node *node = start_watching("1");

	for (size_t len = 8; len; len /= 2)
		write_watched(node, 8, len, 1);
	FT_EQ(ft_path_ops(node, NULL, "eager"), ft_path_ops(node, NULL, NULL));
	ft_expect_path(node, "eager");
}

FT_TEST(rma, atomics_store_each_byte_once, .on = FT_ANY)
{
	static const struct {
		enum fi_datatype type;
		size_t size;
	} types[] = {
		{ FI_UINT16, 2 }, { FI_UINT64, 8 }, { FI_DOUBLE_COMPLEX, 16 }, { FI_UINT128, 16 }
	};
	struct ft_node *node = start_watching("");
	uint8_t operand[16];

	memset(operand, FILLER, sizeof(operand));
	for (size_t i = 0; i < 2 * FT_COUNT(types); i++) {
		size_t at = 64 + i % 2;
		struct ft_op op = { 0 };

		ft_case("datatype %d at %zu", types[i / 2].type, at);
		if (ft_is(0)) {
			FT_POST(fi_atomic(node->ep, operand, 1, NULL, node->peer[1], at, KEY,
					  types[i / 2].type, FI_ATOMIC_WRITE, &op));
			ft_done(&op);
		}
		expect_stored_once(at, at + types[i / 2].size);
	}
	ft_expect_path(node, "atomic");
}

/* The first single copy stops early. The target takes and clears what came; the rest is refused. */
enum { LANDED = 20000 };

static unsigned int cma_calls;

static ssize_t copy_part(pid_t pid, struct iovec local, struct iovec remote, bool writes)
{
	static char zeros[LANDED];

	if (cma_calls++) {
		errno = EFAULT;
		return -1;
	}
	FT_TRUE(local.iov_len > LANDED && remote.iov_len > LANDED);
	remote.iov_len = LANDED;
	if (writes)
		return process_vm_writev(pid, &(struct iovec){ zeros, LANDED }, 1, &remote, 1, 0);
	memset(local.iov_base, 0, LANDED);
	return LANDED;
}

static ssize_t partial_read(pid_t pid, const struct iovec *local, unsigned long local_count,
			    const struct iovec *remote, unsigned long remote_count,
			    unsigned long flags)
{
	return copy_part(pid, *local, *remote, false);
}

static ssize_t partial_write(pid_t pid, const struct iovec *local, unsigned long local_count,
			     const struct iovec *remote, unsigned long remote_count,
			     unsigned long flags)
{
	return copy_part(pid, *local, *remote, true);
}

static void copy_after_half_a_move(const char *mover, const char *call, void *replacement)
{
	uint8_t *source = memset(ft_alloc(LARGE), FILLER, LARGE), *window;
	size_t cleared = 0, written = 0;
	struct ft_op op = { 0 };
	struct ft_node *node;

	setenv("FI_ZRNDV_RNDV", mover, true);
	setenv("FI_ZRNDV_SINGLE_COPY", "cma", true);
	setenv("FI_ZRNDV_RNDV_THRESHOLD", "", true);
	node = ft_start(NULL);
	window = xfer_window(node, LARGE);
	DELIVERED(SEND(node, .len = SMALL), RECV(node, .len = SMALL));
	ft_barrier();
	FT_TRUE(ft_hook(call, replacement));
	if (ft_is(0)) {
		FT_POST(fi_write(node->ep, source, LARGE, NULL, node->peer[1], 0, KEY, &op));
		ft_done(&op);
	}
	ft_barrier();
	for (size_t i = 0; ft_is(1) && i < LARGE; i++) {
		cleared += !window[i];
		written += window[i] == FILLER;
	}
	if (ft_is(1)) {
		FT_EQ(cleared, LANDED);
		FT_EQ(written, LARGE - LANDED);
	}
	ft_expect_path(node, "copy");
}

FT_TEST(rma, copy_skips_what_a_failed_get_stored, .on = FT_SHM)
{
	copy_after_half_a_move("get", "process_vm_readv", partial_read);
}

FT_TEST(rma, copy_skips_what_a_failed_put_stored, .on = FT_SHM)
{
	copy_after_half_a_move("put", "process_vm_writev", partial_write);
}

/* A stand-in for KNEM, whose failed copy does not say how much it has stored. */
static int open_knem(const char *path, int flags)
{
	return open(strcmp(path, "/dev/knem") ? path : "/dev/null", flags);
}

static int failing_knem(int fd, unsigned long request, void *arg)
{
	enum { QUERY = 0x10, PIN = 0x21, COPY = 0x33, ABI = 13, COOKIE_AT = 3 };

	if (_IOC_TYPE(request) != 'K')
		return ioctl(fd, request, arg);
	if (_IOC_NR(request) == QUERY)
		*(uint32_t *)arg = ABI;
	if (_IOC_NR(request) == PIN)
		((uint64_t *)arg)[COOKIE_AT] = 1;
	errno = EFAULT;
	return _IOC_NR(request) == COPY ? -1 : 0;
}

/* Frames could store some bytes for a second time, so the write fails. A read goes on by copy. */
static void write_fails_half_way(const char *mover)
{
	struct ft_node *node;
	char *window;

	setenv("FI_ZRNDV_RNDV", mover, true);
	setenv("FI_ZRNDV_SINGLE_COPY", "knem", true);
	setenv("FI_ZRNDV_RNDV_THRESHOLD", "", true);
	/* This loads the plug-in. */
	ft_close(ft_open(NULL));
	FT_TRUE(ft_hook("open", open_knem) && ft_hook("ioctl", failing_knem));
	node = ft_start(NULL);
	window = xfer_window(node, LARGE);
	/* The write brings a grant, where one is wanted. */
	DELIVERED(SEND(node, .len = SMALL), RECV(node, .len = SMALL));
	DELIVERED(SEND(node, .from = 1, .len = SMALL), RECV(node, .from = 1, .len = SMALL));
	DONE(WRITE(node, .len = SMALL, .key = KEY));
	FAILED(WRITE(node, .len = LARGE, .key = KEY), FI_EIO);
	ft_barrier();
	if (ft_is(1)) {
		ft_verify_blank(window + LARGE / 2, LARGE / 2);
		ft_fill(window, LARGE, 1);
	}
	ft_barrier();
	READ_AS(READ(node, .len = LARGE, .key = KEY), 1);
	ft_expect_path(node, "copy");
	if (ft_is(0))
		FT_EQ(ft_event(node, "direct_failed") > 0, !strcmp(mover, "auto"));
}

FT_TEST(rma, write_fails_with_a_half_done_get, .on = FT_SHM)
{
	write_fails_half_way("get");
}

FT_TEST(rma, write_fails_with_a_half_done_put, .on = FT_SHM)
{
	write_fails_half_way("put");
}

FT_TEST(rma, write_fails_with_a_half_done_direct_move, .on = FT_SHM)
{
	write_fails_half_way("auto");
}
