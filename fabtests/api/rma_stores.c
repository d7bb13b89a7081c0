/* SPDX-License-Identifier: BSD-2-Clause */
/* How the bytes of a write or an atomic land: each once, and each aligned word in one store. */
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <ucontext.h>

#include "harness/rma.h"
#include "harness/xfer.h"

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
	/* The protection fails a direct write by CMA or KNEM, but XPMEM would pass it unseen. */
	if (!strcmp(ft_opt.single_copy, "xpmem"))
		ft_rma_by_frames();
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
