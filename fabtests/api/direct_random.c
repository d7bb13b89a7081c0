/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Random reads, writes, atomics and messages against a model, while the target polls, computes and
 * is stopped at random. Both ranks draw the same plan for each round, and apply it to their models
 * in order. An operation has FI_FENCE wherever nothing else promises that order.
 *
 * A round's last operation is a signal. As soon as the target sees that, it checks its region and
 * overwrites it, so a write that lands late or twice shows.
 */
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <sys/param.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "api/direct_common.h"
#include "api/mock_knem.h"
#include "harness/hook.h"

#define RMA_ONLY_ORDERS (FI_ORDER_RMA_RAR | FI_ORDER_RMA_RAW | FI_ORDER_RMA_WAR | FI_ORDER_RMA_WAW)
#define ALL_ORDERS (RMA_ORDERS | FI_ORDER_SAR | FI_ORDER_SAW)

enum {
	REGION = 1280 << 10, /* more than one piece */
	/* Behind those bytes: a word for signals, and one that only fills links. */
	SIGNAL_AT = REGION,
	FILLER_AT = REGION + WORD,
	EXPOSED = REGION + 2 * WORD,
	FLEETING = 300 << 10, /* the length of the region that comes and goes, under OTHER_KEY */
	OPS_MAX = 48,
	SHM_THRESHOLD = 256 << 10,
};

enum kind { PUT, PUT_WITH_DATA, GET, ADD, FETCH_ADD, MSG, FLEETING_PUT, FLEETING_GET, KINDS };
enum size { TINY, SHORT, EAGER, LONG, SIZES };

/* The first rounds leave nothing to timing, so that each path is sure to be taken. */
enum script { RECALLED = 1, IN_FRAMES, DIRECT, UNSCRIPTED };

struct op {
	enum kind kind;
	size_t at, len;
	const uint8_t *source;
	bool inject, fence;

	/* Only in the rank that needs them. */
	uint8_t *got, *expected;
	struct ft_op op;
};

struct round {
	uint64_t number;
	bool frozen;	 /* the initiator takes the target for polling, until it thaws the clock */
	bool unattended; /* the target does not poll at all */
	bool moves_region;
	const uint8_t *next_contents;
	size_t count;
	struct op op[OPS_MAX + 1];
};

/* It follows `struct marks`. Each is the number of the last round that has come so far. */
struct stages {
	struct marks marks;
	_Atomic uint64_t completed, checked;
};

#define stage ((struct stages *)ft_shared())

static struct ft_node *node;
static uint64_t order;
static uint64_t shared_dice, own_dice; /* the first gives the same numbers in both ranks */
static const uint8_t *noise;	       /* the source of all data: twice REGION bytes */
static uint8_t *model;
static bool moves_fail;

/* ---- The plan ---- */

static bool is_atomic(const struct op *op)
{
	return op->kind == ADD || op->kind == FETCH_ADD;
}

static bool is_fleeting(const struct op *op)
{
	return op->kind == FLEETING_PUT || op->kind == FLEETING_GET;
}

static bool fetches(const struct op *op)
{
	return op->kind == GET || op->kind == FETCH_ADD || op->kind == FLEETING_GET;
}

static bool is_on_model(const struct op *op)
{
	return op->kind < MSG;
}

/* By msg_order, or by what zrndv_rma(7) adds to that. */
static bool is_sure_to_follow(const struct op *later, const struct op *earlier)
{
	size_t eager_write = ft_opt.transport == FT_SHM ? SHM_THRESHOLD - 1 : INJECT_SIZE;

	if (order == ALL_ORDERS)
		return true;
	if (is_atomic(earlier))
		return is_atomic(later);
	if (order == RMA_ONLY_ORDERS && !is_atomic(later) && later->kind != MSG)
		return true;
	return !ft_opt.threshold && earlier->len <= (fetches(earlier) ? INJECT_SIZE : eager_write);
}

static bool conflict(const struct op *a, const struct op *b)
{
	return is_on_model(b) && a->at < b->at + b->len && b->at < a->at + a->len &&
	       (a->kind != GET || b->kind != GET);
}

static bool needs_fence(const struct round *round, const struct op *op)
{
	bool is_signal = op->at == SIGNAL_AT;

	for (const struct op *earlier = op; earlier-- > round->op;) {
		if (is_on_model(earlier) && !is_sure_to_follow(op, earlier) &&
		    (is_signal || conflict(earlier, op)))
			return true;
		if (earlier->fence)
			break;
	}
	return false;
}

/* One of the bits of `allowed`. */
static unsigned int draw_from(uint64_t allowed, unsigned int limit)
{
	unsigned int bit;

	do
		bit = ft_below(&shared_dice, limit);
	while (!(allowed >> bit & 1));
	return bit;
}

/* Most operations lie over the round's `focus`, so that they overlap. */
static void draw_op(struct op *op, uint64_t kinds, uint64_t sizes, size_t focus)
{
	static const size_t bounds[] = { 0, 64, INJECT_SIZE, 100 << 10, REGION };
	enum size size = draw_from(sizes, SIZES);
	size_t span = bounds[size + 1] - bounds[size], room = REGION;

	op->kind = draw_from(kinds, KINDS);
	op->len = bounds[size] + 1 + ft_below(&shared_dice, span >> ft_below(&shared_dice, 4));
	if (is_fleeting(op))
		room = FLEETING;
	op->len = is_atomic(op) ? (1 + op->len % 8) * WORD : MIN(op->len, room);
	op->at = ft_below(&shared_dice, 8) ? focus - MIN(focus, ft_below(&shared_dice, op->len)) :
					     ft_below(&shared_dice, room);
	op->at = MIN(op->at, room - op->len) & (is_atomic(op) ? -(size_t)WORD : SIZE_MAX);
	op->source = noise + (is_fleeting(op) ? op->at : ft_below(&shared_dice, REGION));
	op->inject = op->len <= INJECT_SIZE && !fetches(op) && !is_fleeting(op) &&
		     ft_below(&shared_dice, 2);
}

static void draw_signal(struct op *op, uint64_t kinds)
{
	static const uint8_t raised[WORD] = { 1 };

	op->kind = draw_from(kinds & (1 << PUT | 1 << ADD | 1 << MSG), KINDS);
	op->at = SIGNAL_AT;
	op->len = op->kind == ADD ? WORD : 1;
	op->source = raised;
	op->inject = ft_below(&shared_dice, 2);
}

/* Each round has only some kinds and sizes, since one kind can hide another's faults. */
static void draw_round(struct round *round, uint64_t number)
{
	uint64_t kinds = 1 << PUT | 1 << GET, sizes = 1 << (number == DIRECT ? EAGER : TINY);
	size_t focus = ft_below(&shared_dice, REGION);
	bool scripted = number < UNSCRIPTED;

	*round = (struct round){ .number = number,
				 .frozen = number == RECALLED || number == IN_FRAMES,
				 .next_contents = noise + ft_below(&shared_dice, REGION),
				 .count = 1 + ft_below(&shared_dice, OPS_MAX) };
	if (!scripted) {
		kinds |= ft_random(&shared_dice);
		kinds &= ft_random(&shared_dice) | 1 << PUT | 1 << GET;
		sizes = 1 + ft_below(&shared_dice, (1 << SIZES) - 1);
		round->frozen = !ft_below(&shared_dice, 8) && !node->setup.progress;
		round->moves_region = !ft_below(&shared_dice, 8);
		round->unattended = !ft_below(&shared_dice, 6) && !needs_grants() && !moves_fail;
		if (round->unattended)
			kinds &= 1 << PUT | 1 << GET | 1 << FLEETING_PUT | 1 << FLEETING_GET;
		if (sizes & 1 << LONG)
			round->count = 1 + round->count / 3;
	}
	round->count++;
	for (size_t i = 0; i < round->count; i++) {
		struct op *op = &round->op[i];

		if (i + 1 < round->count)
			draw_op(op, kinds, sizes, focus);
		else
			draw_signal(op, kinds);
		op->fence = needs_fence(round, op) || (!scripted && !ft_below(&shared_dice, 24));
	}
}

/* ---- The model ---- */

static void apply(struct op *op)
{
	if (fetches(op) && ft_is(0))
		op->expected = memcpy(ft_alloc(op->len),
				      is_fleeting(op) ? op->source : model + op->at, op->len);
	if (op->kind == PUT || op->kind == PUT_WITH_DATA)
		memcpy(model + op->at, op->source, op->len);
	for (size_t i = 0; is_atomic(op) && i < op->len; i += WORD) {
		uint64_t operand;

		memcpy(&operand, op->source + i, WORD);
		*(uint64_t *)(model + op->at + i) += operand;
	}
}

static void print_round(const struct round *round, const struct op *culprit)
{
	for (const struct op *op = round->op; op < round->op + round->count; op++)
		printf("kind %d, %zu bytes at %zu%s%s%s\n", op->kind, op->len, op->at,
		       op->inject ? ", injected" : "", op->fence ? ", fenced" : "",
		       op == culprit ? ": this one" : "");
}

static void compare(const struct round *round, const struct op *op, const char *what,
		    const uint8_t *got, const uint8_t *expected, size_t len)
{
	size_t i = 0;

	if (!memcmp(got, expected, len))
		return;
	print_round(round, op);
	while (i < len - 1 && got[i] == expected[i])
		i++;
	ft_fail("byte %zu of %s is %#x, not %#x", i, what, got[i], expected[i]);
}

/* For up to `most` microseconds, with or without polls. It never yields, as a poll may. */
static void pass_time(bool polling, unsigned int most)
{
	double end = ft_now() + (double)ft_below(&own_dice, most) / 1e6;

	do
		if (polling)
			ft_poll(node);
	while (ft_now() < end);
}

/* ---- The initiator ---- */

/* Cuts `len` bytes at random into parts, some of which may be empty, and returns their number. */
static size_t cut(size_t len, size_t part[FT_IOV_MAX])
{
	size_t count = ft_below(&own_dice, 4) ? 1 : 1 + ft_below(&own_dice, 4);

	for (size_t i = 0; i < count; len -= part[i++])
		part[i] = i + 1 < count ? ft_below(&own_dice, len + 1) : len;
	return count;
}

static ssize_t try_rma(struct op *op, uint64_t flags, bool whole)
{
	uint8_t *local = op->got ? op->got : (uint8_t *)op->source;
	uint64_t key = is_fleeting(op) ? OTHER_KEY : KEY;
	struct fi_rma_iov range[FT_IOV_MAX];
	struct iovec iov[FT_IOV_MAX];
	struct fi_msg_rma msg = { iov, NULL, 0, node->peer[1], range, 0, &op->op, 0 };
	size_t part[FT_IOV_MAX] = { op->len };

	msg.iov_count = whole ? 1 : cut(op->len, part);
	for (size_t i = 0; i < msg.iov_count; local += part[i++])
		iov[i] = (struct iovec){ local, part[i] };
	msg.rma_iov_count = whole ? 1 : cut(op->len, part);
	for (size_t i = 0, at = op->at; i < msg.rma_iov_count; at += part[i++])
		range[i] = (struct fi_rma_iov){ at, part[i], key };
	if (fetches(op))
		return fi_readmsg(node->ep, &msg, flags);
	return fi_writemsg(node->ep, &msg,
			   flags | (op->kind == PUT_WITH_DATA ? FI_REMOTE_CQ_DATA : 0));
}

static ssize_t try_atomic(struct op *op, uint64_t flags)
{
	struct fi_ioc operand = { (void *)op->source, op->len / WORD };
	struct fi_rma_ioc range = { op->at, operand.count, KEY };
	struct fi_msg_atomic msg = { &operand, NULL,	  1,	  node->peer[1], &range,
				     1,	       FI_UINT64, FI_SUM, &op->op,	 0 };

	if (op->kind == ADD)
		return fi_atomicmsg(node->ep, &msg, flags);
	return fi_fetch_atomicmsg(node->ep, &msg, &(struct fi_ioc){ op->got, operand.count }, NULL,
				  1, flags);
}

/* Completions are selective, so an inject has no request, and can still be fenced. */
static ssize_t try_op(struct op *op, bool scripted)
{
	uint64_t flags = (op->inject ? FI_INJECT : FI_COMPLETION) | (op->fence ? FI_FENCE : 0);
	struct iovec iov = { (void *)op->source, op->len };

	if (op->kind == MSG)
		return fi_sendmsg(node->ep,
				  &(struct fi_msg){ &iov, NULL, 1, node->peer[1], &op->op, 0 },
				  flags);
	return is_atomic(op) ? try_atomic(op, flags) : try_rma(op, flags, scripted);
}

static bool target_is_stopped;

static void resume(void)
{
	if (target_is_stopped)
		FT_SYS(kill(ft_pid(1), SIGCONT));
	target_is_stopped = false;
}

/* On a full node: a further peer, which competes with the target for the initiator's one ring. */
static fi_addr_t rival = FI_ADDR_NOTAVAIL;

/* So many frames that the link to `peer` earns the ring, and the other loses it. */
static void flood(fi_addr_t peer)
{
	for (uint64_t i = 0; i < 2200; i++) {
		FT_POST(fi_inject_atomic(node->ep, &i, 1, peer, FILLER_AT, KEY, FI_UINT64, FI_SUM));
		if (peer == rival && i % 8 == 0)
			ft_drive();
	}
}

/* Whatever may happen between two operations. A cancel can wait for a target that is stopped. */
static void disturb(const struct round *round, struct op *last)
{
	switch (ft_below(&own_dice, 32)) {
	case 0:
		/* A poll may wait a while for a target that seems to poll, and needs time to pass.
		 */
		thaw_clock();
		FT_SYS(kill(ft_pid(1), SIGSTOP));
		target_is_stopped = true;
		break;
	case 1:
		resume();
		break;
	case 2:
		thaw_clock();
		break;
	case 3:
		pass_time(false, 300);
		break;
	case 4:
		pass_time(true, 300);
		break;
	case 5 ... 8:
		ft_poll(node);
		break;
	case 9:
		if (rival != FI_ADDR_NOTAVAIL && !round->unattended && !ft_below(&own_dice, 4))
			flood(ft_below(&own_dice, 2) ? rival : node->peer[1]);
		break;
	case 10 ... 15:
		/* A fence would go with it. Over RC it would fail other writes too. */
		if (is_fleeting(last) && !last->fence && !target_is_stopped &&
		    ft_opt.transport == FT_SHM)
			fi_cancel(&node->ep->fid, &last->op);
		break;
	}
}

static void await_op(const struct round *round, struct op *op)
{
	int err;

	if (op->inject)
		return;
	err = ft_wait(&op->op);
	if (err && !(is_fleeting(op) && (err == FI_EKEYREJECTED || err == FI_ECANCELED))) {
		print_round(round, op);
		ft_fail("an operation failed: %s", op->op.error);
	}
	if (op->got && !err)
		compare(round, op, "a read", op->got, op->expected, op->len);
	if (op->got) {
		ft_free(op->got);
		ft_free(op->expected);
		op->got = NULL;
	}
}

static void initiate(struct round *round)
{
	bool scripted = round->number < UNSCRIPTED;

	for (struct op *op = round->op; op < round->op + round->count; op++)
		op->got = fetches(op) ? ft_alloc(op->len) : NULL;
	for (struct op *op = round->op; op < round->op + round->count; op++) {
		FT_POST(try_op(op, scripted));
		if (!scripted)
			disturb(round, op);
	}
	if (!scripted)
		pass_time(true, 400);
	if (round->number != IN_FRAMES)
		thaw_clock();
	if (target_is_stopped)
		pass_time(true, 800);
	resume();
	for (struct op *op = round->op; op < round->op + round->count; op++)
		await_op(round, op);
	stage->completed = round->number;
	FT_UNTIL(stage->checked == round->number);
}

static void initiate_and_check_path(struct round *round)
{
	uint64_t recalled = ft_event(node, "recalled"), direct = direct_ops(node);
	uint64_t eager = ft_path_ops(node, ft_opt.transport_name, "eager");

	initiate(round);
	thaw_clock();
	if (round->number == DIRECT)
		FT_EQ(direct_ops(node) - direct, round->count);
	/* Otherwise short operations go in frames only by chance. */
	if (ft_opt.transport != FT_SHM)
		return;
	if (round->number == RECALLED)
		FT_TRUE(ft_event(node, "recalled") > recalled);
	if (round->number == IN_FRAMES)
		FT_EQ(ft_path_ops(node, "shm", "eager") - eager, round->count);
}

/* ---- The target ---- */

/* The region is at one of two places. The other is blank, as is `fleeting` while it is closed. */
static uint8_t *region, *former, *fleeting;
static struct fid_mr *region_mr, *fleeting_mr;

static void open_region(void)
{
	FT_OK(fi_mr_reg(node->domain, region, EXPOSED, REMOTE_ACCESS, 0, KEY, 0, &region_mr, NULL));
}

static void move_region(void)
{
	uint8_t *to = former;

	FT_OK(fi_close(&region_mr->fid));
	ft_verify_blank(to, EXPOSED);
	former = region;
	region = memcpy(to, former, EXPOSED);
	memset(former, FT_BLANK, EXPOSED);
	open_region();
}

/* Writes to it change nothing while it is open, so a read that succeeds has one right answer. */
static void toggle_fleeting(void)
{
	if (fleeting_mr) {
		FT_OK(fi_close(&fleeting_mr->fid));
		fleeting_mr = NULL;
		FT_TRUE(!memcmp(fleeting, noise, FLEETING));
		memset(fleeting, FT_BLANK, FLEETING);
		return;
	}
	ft_verify_blank(fleeting, FLEETING);
	FT_OK(fi_mr_reg(node->domain, memcpy(fleeting, noise, FLEETING), FLEETING, REMOTE_ACCESS, 0,
			OTHER_KEY, 0, &fleeting_mr, NULL));
}

static bool is_signalled(const struct round *round)
{
	const struct op *signal = &round->op[round->count - 1];

	return signal->kind == MSG ? signal->op.done :
				     __atomic_load_n(&region[SIGNAL_AT], __ATOMIC_ACQUIRE);
}

static void behave(const struct round *round)
{
	if (round->number >= UNSCRIPTED) {
		pass_time(!round->unattended && ft_below(&own_dice, 3),
			  ft_below(&own_dice, 4) ? 30 : 600);
		/*
		 * Over RC a close that meets an operation can fail others; see zrndv_verbs(7). And
		 * while the table is changing, only the target can refuse a key.
		 */
		if (ft_opt.transport == FT_SHM && !round->unattended &&
		    !ft_below(&own_dice, fleeting_mr ? 16 : 4))
			toggle_fleeting();
	} else if (round->number == IN_FRAMES) {
		ft_poll(node);
	}
	ft_relax();
}

static void post_receives(struct round *round)
{
	for (struct op *op = round->op; op < round->op + round->count; op++) {
		if (op->kind != MSG)
			continue;
		op->got = ft_alloc(op->len);
		FT_POST(fi_recv(node->ep, op->got, op->len, NULL, FI_ADDR_UNSPEC, &op->op));
	}
}

static void serve(struct round *round)
{
	struct ft_op seen;

	post_receives(round);
	while (!is_signalled(round))
		behave(round);
	compare(round, NULL, "the region", region, model, REGION);
	memcpy(region, round->next_contents, REGION);
	region[SIGNAL_AT] = 0;
	while (stage->completed != round->number)
		behave(round);
	for (struct op *op = round->op; op < round->op + round->count; op++) {
		if (op->kind == PUT_WITH_DATA)
			ft_next(node, &seen);
		if (op->kind != MSG)
			continue;
		ft_done(&op->op);
		compare(round, op, "a message", op->got, op->source, op->len);
		ft_free(op->got);
	}
	/* Frames that were recalled are met now, or else in a later round. */
	if (round->number >= UNSCRIPTED && ft_below(&own_dice, 2))
		pass_time(true, 50);
	compare(round, NULL, "the overwritten region", region, round->next_contents, REGION);
	FT_EQ(region[SIGNAL_AT], 0);
	FT_TRUE(STAILQ_EMPTY(&node->unclaimed));
	if (round->moves_region)
		move_region();
	stage->checked = round->number;
}

/* ---- Both ---- */

static void prepare(uint64_t msg_order, enum fi_progress progress)
{
	struct fi_info *hints = ft_hints();

	hints->tx_attr->op_flags = FI_COMPLETION;
	order = msg_order;
	node = start_direct(order, (struct ft_setup){ .hints = hints,
						      .selective = FI_TRANSMIT,
						      .progress = progress });
	shared_dice = ft_opt.seed;
	own_dice = ft_random(&shared_dice) + ft_rank;
	noise = ft_pattern(2 * (size_t)REGION, ft_opt.seed);
	model = ft_zeroed(EXPOSED);
	if (ft_is(1)) {
		region = ft_zeroed(EXPOSED);
		former = ft_alloc(EXPOSED);
		fleeting = ft_alloc(FLEETING);
		open_region();
		toggle_fleeting();
	}
	first_use(node, KEY);
}

static void play(uint64_t first, uint64_t last)
{
	static struct round round;

	for (uint64_t number = first; number <= last; number++) {
		ft_case("round %" PRIu64, number);
		draw_round(&round, number);
		for (size_t i = 0; i < round.count; i++)
			apply(&round.op[i]);
		/* After this message, nothing earlier still needs the target. */
		if (round.unattended) {
			DELIVERED(SEND(node, .len = 1), RECV(node, .len = 1));
			ft_barrier_idle();
		}
		if (round.frozen && ft_opt.transport == FT_SHM)
			freeze_clock(node);
		if (ft_is(0))
			initiate_and_check_path(&round);
		else
			serve(&round);
		memcpy(model, round.next_contents, REGION);
		/* Over RC a stale grant can fail other operations, so let it be revoked first. */
		if (round.moves_region && ft_opt.transport == FT_RC)
			DELIVERED(SEND(node, .from = 1, .len = 1), RECV(node, .from = 1, .len = 1));
	}
	USABLE(node);
	ft_barrier();
	if (ft_is(0))
		return;
	compare(&round, NULL, "the overwritten region", region, model, REGION);
	ft_verify_blank(former, EXPOSED);
	FT_OK(fi_close(&region_mr->fid));
	if (fleeting_mr)
		toggle_fleeting();
}

static uint64_t rounds(void)
{
	return ft_scale(24, 12);
}

FT_TEST(direct, random_with_every_order, .on = DIRECT_ON)
{
	prepare(ALL_ORDERS, 0);
	play(RECALLED, rounds());
}

FT_TEST(direct, random_with_rma_orders, .on = DIRECT_ON)
{
	prepare(RMA_ONLY_ORDERS, 0);
	play(RECALLED, rounds());
}

FT_TEST(direct, random_with_no_order, .on = DIRECT_ON)
{
	prepare(0, 0);
	play(RECALLED, rounds());
}

FT_TEST(direct, random_by_knem, .on = FT_SHM)
{
	with_mock_knem(ft_opt.seed % 2 ? direct_random_with_every_order :
					 direct_random_with_no_order);
}

/* A thread takes in frames whenever it likes, so no round is scripted. */
FT_TEST(direct, random_with_progress_threads, .on = DIRECT_ON)
{
	prepare(ft_opt.seed % 2 ? 0 : ALL_ORDERS, FI_PROGRESS_AUTO);
	play(UNSCRIPTED, rounds());
	ft_expect_path(node, NULL);
}

/* The link changes between its ring and its lane while it holds frames that are to be recalled. */
FT_TEST(direct, random_on_a_full_node, .on = FT_SHM)
{
	setenv("FI_ZRNDV_SHM_RINGS", "1", true);
	prepare(ft_opt.seed % 2 ? ALL_ORDERS : 0, 0);
	if (ft_is(0)) {
		struct ft_node *other = ft_open(NULL);
		struct ft_name name = ft_name_of(other);

		ft_expose(other, ft_zeroed(EXPOSED), EXPOSED, REMOTE_ACCESS, KEY);
		rival = ft_insert(node, &name);
		while (!ft_event(node, "demotion") || !ft_event(node, "promotion"))
			flood(rival);
	}
	ft_barrier();
	play(RECALLED, rounds());
}

/* One call in eight fails, and one in eight stops short. */
static ssize_t move_badly(long call, pid_t pid, const struct iovec *local, unsigned long locals,
			  const struct iovec *remote, unsigned long remotes)
{
	struct iovec part = { remote->iov_base, 1 + ft_below(&own_dice, remote->iov_len) };

	switch (ft_below(&own_dice, 8)) {
	case 0:
		errno = EFAULT;
		return -1;
	case 1:
		return syscall(call, pid, local, locals, &part, 1, 0);
	default:
		return syscall(call, pid, local, locals, remote, remotes, 0);
	}
}

static ssize_t read_badly(pid_t pid, const struct iovec *local, unsigned long locals,
			  const struct iovec *remote, unsigned long remotes, unsigned long flags)
{
	return move_badly(SYS_process_vm_readv, pid, local, locals, remote, remotes);
}

static ssize_t write_badly(pid_t pid, const struct iovec *local, unsigned long locals,
			   const struct iovec *remote, unsigned long remotes, unsigned long flags)
{
	return move_badly(SYS_process_vm_writev, pid, local, locals, remote, remotes);
}

FT_TEST(direct, random_with_failing_moves, .on = FT_SHM)
{
	need_cma();
	prepare(ft_opt.seed % 2 ? ALL_ORDERS : 0, 0);
	moves_fail = true;
	if (ft_is(0))
		FT_TRUE(ft_hook("process_vm_readv", read_badly) &&
			ft_hook("process_vm_writev", write_badly));
	play(UNSCRIPTED, rounds());
	ft_expect_path(node, NULL);
}
