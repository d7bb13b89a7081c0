/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * One worker of the soak, and its model of each peer.
 *
 * The length, tag and bytes of the nth message between two lives follow from the seed, so
 * the receiver knows what each receive must get; with only a few tags, that checks the order.
 * RMA and atomics go to an area that is the initiator's alone, of which it keeps a copy.
 * Several are under way at once, in order, while they change between frames and the direct path.
 * An operation may fail only if its peer is doomed, or if it aims at the region that every worker
 * keeps closing and registering anew.
 */
#include <stdlib.h>

#include "fault/soak.h"

enum {
	WINDOW = 8,
	TAGS = 3,
	KEY = 1,
	FLEETING_KEY = 2,
	FLEETING = 32 << 10,
	RMA_WINDOW = 4,
	AREAS = 8 * SOAK_WORKERS,
	AREA = 256 << 10,
};
enum kind { IDLE, SEND, RECEIVE, WRITE, READ, ADD, STRAY };

struct task {
	enum kind kind;
	struct ft_op op;
	struct ft_vec vec;
	uint64_t seed, value;
	char *expected; /* what a read or an addition is to find */
};

static struct channel {
	unsigned int life; /* 0: none yet */
	fi_addr_t addr;
	uint32_t sent, asked, received, rmas;
	bool heard, area_known;
	struct task send[WINDOW], receive[WINDOW], rma[RMA_WINDOW];
	char area[AREA];
} channels[SOAK_WORKERS];

static struct ft_node *node;
static unsigned int my_slot, my_life;
static size_t my_area; /* not the last lives', whose writes may yet land */
static uint64_t dice;

static struct {
	struct fid_mr *mr;
	char *buf[2]; /* the open one, and the closed one, which must stay blank */
} fleeting;

static size_t random_len(uint64_t *state, int bits)
{
	return ft_below(state, (size_t)1 << ft_below(state, bits + 1));
}

static uint64_t message_seed(unsigned int from, unsigned int to, uint32_t number)
{
	uint64_t state = ft_opt.seed ^ (uint64_t)from << 48 ^ (uint64_t)to << 32;

	return ft_random(&state) + number;
}

static size_t message_len(uint64_t seed)
{
	return random_len(&seed, seed % 16 ? 14 : 21);
}

static uint64_t message_tag(uint64_t seed)
{
	return ft_random(&seed) % TAGS;
}

static void prepare(struct task *task, enum kind kind, size_t len, uint64_t seed)
{
	*task = (struct task){ .kind = kind, .seed = seed };
	task->vec = ft_vec_cut(len, 1 + ft_below(&dice, FT_IOV_MAX), &dice);
	if (kind == SEND || kind == WRITE || kind == STRAY)
		ft_vec_fill(&task->vec, seed);
}

static bool accepted(struct task *task, ssize_t ret)
{
	if (ret == -FI_EAGAIN) {
		ft_free(task->vec.block);
		task->kind = IDLE;
	} else if (ret) {
		task->op.entry.err = (int)-ret;
		task->op.done = true;
	}
	return task->kind != IDLE;
}

/* Tag 0 stands for an untagged message. */
static ssize_t post_message(struct channel *to, struct task *task, uint64_t flags)
{
	uint64_t tag = message_tag(task->seed), ignore = ft_below(&dice, 2) << 62;
	struct fi_msg plain = { task->vec.iov, NULL,	  task->vec.count,
				to->addr,      &task->op, task->seed };
	struct fi_msg_tagged tagged = { task->vec.iov, NULL,   task->vec.count, to->addr,
					tag,	       ignore, &task->op,	task->seed };

	if (task->kind == SEND)
		return tag ? fi_tsendmsg(node->ep, &tagged, flags) :
			     fi_sendmsg(node->ep, &plain, flags);
	return tag ? fi_trecvmsg(node->ep, &tagged, flags) : fi_recvmsg(node->ep, &plain, flags);
}

static void start_send(struct channel *to)
{
	static const uint64_t options[] = { 0, 0, FI_TRANSMIT_COMPLETE, FI_DELIVERY_COMPLETE,
					    FI_INJECT };
	uint64_t seed = message_seed(my_life, to->life, to->sent);
	uint64_t option = options[ft_below(&dice, FT_COUNT(options))];
	struct task *task = &to->send[to->sent % WINDOW];

	if (task->kind)
		return;
	prepare(task, SEND, message_len(seed), seed);
	if (option == FI_INJECT && task->vec.len > node->info->tx_attr->inject_size)
		option = 0;
	to->sent +=
		accepted(task, post_message(to, task, FI_COMPLETION | FI_REMOTE_CQ_DATA | option));
	soak->slot[my_slot].sent[to - channels] = SOAK_SENT(to->life, to->sent);
}

static void start_receive(struct channel *from)
{
	uint64_t seed = message_seed(from->life, my_life, from->asked);
	struct task *task = &from->receive[from->asked % WINDOW];

	if (task->kind)
		return;
	prepare(task, RECEIVE, message_len(seed) + ft_below(&dice, 2) * 100, seed);
	from->asked += accepted(task, post_message(from, task, FI_COMPLETION));
}

/* Operations keep their order, so the model changes as each is posted. */
static void follow_in_model(struct channel *to, struct task *task, size_t offset)
{
	char *model = to->area + offset;
	uint64_t sum;

	if (task->kind == WRITE) {
		ft_fill(model, task->vec.len, task->seed);
		to->area_known = true;
	}
	if (task->kind == READ || task->kind == ADD)
		task->expected = memcpy(ft_alloc(task->vec.len), model, task->vec.len);
	if (task->kind == ADD) {
		memcpy(&sum, model, sizeof(sum));
		sum += task->seed;
		memcpy(model, &sum, sizeof(sum));
	}
}

static void start_rma(struct channel *to)
{
	enum kind kind = to->area_known ? WRITE + ft_below(&dice, 4) : WRITE;
	size_t size = kind == STRAY ? FLEETING : AREA;
	size_t len = !to->area_known ? AREA :
		     kind == ADD     ? 8 :
				       random_len(&dice, kind == STRAY ? 15 : 18);
	/* Half of them lie at the area's end, so that they often meet each other and the counter.
	 */
	size_t offset =
		kind == ADD || ft_below(&dice, 2) ? size - len : ft_below(&dice, size - len + 1);
	struct task *task = &to->rma[to->rmas % RMA_WINDOW];
	struct fi_rma_iov remote = { my_area * AREA + offset, len, KEY };
	struct fi_msg_rma msg = { task->vec.iov, NULL, 0, to->addr, &remote, 1, &task->op, 0 };
	uint64_t flags = FI_COMPLETION | (ft_below(&dice, 16) ? 0 : FI_FENCE);
	ssize_t ret;

	if (task->kind)
		return;
	prepare(task, kind, len, ft_random(&dice));
	msg.iov_count = task->vec.count;
	if (kind == STRAY)
		remote = (struct fi_rma_iov){ offset, len, FLEETING_KEY };
	if (kind == ADD)
		ret = fi_fetch_atomic(node->ep, &task->seed, 1, NULL, &task->value, NULL, to->addr,
				      remote.addr, KEY, FI_UINT64, FI_SUM, &task->op);
	else if (kind == READ)
		ret = fi_readmsg(node->ep, &msg, flags);
	else
		ret = fi_writemsg(node->ep, &msg, flags | FI_DELIVERY_COMPLETE);
	if (!accepted(task, ret))
		return;
	to->rmas++;
	follow_in_model(to, task, offset);
}

/* Closes the fleeting region, and gives its key to the other buffer. */
static void move_fleeting(void)
{
	char *was_open = fleeting.buf[0];

	if (fleeting.mr)
		FT_OK(fi_close(&fleeting.mr->fid));
	memset(was_open, FT_BLANK, FLEETING);
	ft_verify_blank(fleeting.buf[1], FLEETING);
	fleeting.buf[0] = fleeting.buf[1];
	fleeting.buf[1] = was_open;
	FT_OK(fi_mr_reg(node->domain, fleeting.buf[0], FLEETING, FI_REMOTE_WRITE, 0, FLEETING_KEY,
			0, &fleeting.mr, NULL));
}

static void check(struct channel *channel, struct task *task)
{
	const char *model = task->expected;

	switch (task->kind) {
	case RECEIVE:
		FT_EQ(task->op.entry.data, task->seed);
		FT_EQ(task->op.entry.len, message_len(task->seed));
		FT_EQ(task->op.source, channel->addr);
		ft_vec_verify(&task->vec, task->op.entry.len, task->seed);
		channel->received++;
		channel->heard = true;
		break;
	case READ:
		for (size_t i = 0; i < task->vec.count; model += task->vec.iov[i++].iov_len)
			FT_TRUE(!memcmp(task->vec.iov[i].iov_base, model,
					task->vec.iov[i].iov_len));
		break;
	case ADD:
		FT_TRUE(!memcmp(&task->value, model, sizeof(task->value)));
		break;
	default:
		break;
	}
}

/* Returns whether the task is still under way. */
static bool reap(struct channel *channel, struct task *task)
{
	if (!task->kind || !task->op.done)
		return task->kind;
	if (task->op.entry.err && (task->kind != STRAY || task->op.entry.err != FI_EKEYREJECTED)) {
		FT_CHECK(soak->doomed[channel->life] || soak->over, "life %u to live %u: %s: %s",
			 my_life, channel->life, fi_strerror(task->op.entry.err), task->op.error);
		soak->failed++;
	} else {
		check(channel, task);
		soak->checked++;
		soak->bytes += task->vec.len;
	}
	ft_free(task->vec.block);
	if (task->expected)
		ft_free(task->expected);
	task->kind = IDLE;
	return false;
}

static bool reap_rma(struct channel *channel)
{
	bool busy = false;

	for (int i = 0; i < RMA_WINDOW; i++)
		busy |= reap(channel, &channel->rma[i]);
	return busy;
}

/* A peer that died before it ever connected cannot be known to be dead: cancel for that one. */
static void retire(struct channel *channel)
{
	bool busy = false;

	for (int i = 0; i < WINDOW; i++)
		busy |= reap(channel, &channel->send[i]);
	if (busy || reap_rma(channel))
		return;
	for (int i = WINDOW; i--;) {
		struct task *task = &channel->receive[(channel->asked + i) % WINDOW];

		if (reap(channel, task) && !channel->heard)
			fi_cancel(&node->ep->fid, &task->op);
		busy |= task->kind;
	}
	if (busy)
		return;
	fault_forget(node, channel->addr);
	channel->life = 0;
}

static void meet(struct channel *channel, unsigned int slot)
{
	unsigned int life = soak->slot[slot].life;
	struct ft_name name = fault_board->name[slot];

	/* The name is whole if its owner was still alive after we copied it. */
	atomic_thread_fence(memory_order_seq_cst);
	if (!life || soak->doomed[life])
		return;
	memset(channel, 0, offsetof(struct channel, area));
	channel->life = life;
	channel->addr = ft_insert(node, &name);
}

/* Returns whether all that was posted to and by this peer has ended. */
static bool tend(unsigned int slot, bool running)
{
	struct channel *channel = &channels[slot];
	uint64_t posted = soak->slot[slot].sent[my_slot];
	bool busy;

	if (!channel->life)
		meet(channel, slot);
	if (channel->life && soak->doomed[channel->life])
		retire(channel);
	if (!channel->life || soak->doomed[channel->life])
		return false;

	busy = reap_rma(channel);
	for (int i = 0; i < WINDOW; i++) {
		busy |= reap(channel, &channel->send[i]);
		reap(channel, &channel->receive[i]);
	}
	for (uint64_t count = running ? ft_below(&dice, 4) : 0; count; count--)
		(ft_below(&dice, 4) ? start_send : start_rma)(channel);
	for (uint64_t count = ft_below(&dice, 4); count; count--)
		start_receive(channel);
	return !busy && (posted >> 32 != my_life || (uint32_t)posted == channel->received);
}

static void choose_settings(struct ft_setup *setup)
{
	static const char *const movers[] = { "auto", "auto", "auto", "auto",
					      "get",  "put",  "coop", "copy" };
	static const char *const thresholds[] = { "", "1", "5000", "32k" };

	setenv("FI_ZRNDV_RNDV", movers[ft_below(&dice, FT_COUNT(movers))], true);
	setenv("FI_ZRNDV_RNDV_THRESHOLD", thresholds[ft_below(&dice, FT_COUNT(thresholds))], true);
	setenv("FI_ZRNDV_CONNECT_TIMEOUT", "300ms", true);
	if (!ft_below(&dice, 8))
		setenv("FI_ZRNDV_SINGLE_COPY", "none", true);
	/* With --also, some workers are reached by that transport alone. */
	if (ft_opt.also && ft_opt.transport == FT_SHM && !ft_below(&dice, 4))
		setenv("FI_ZRNDV_TRANSPORTS", ft_opt.also, true);
	if (!ft_below(&dice, 4))
		setup->progress = FI_PROGRESS_AUTO;
	setup->hints = ft_hints();
	setup->hints->tx_attr->msg_order |= FI_ORDER_RAW | FI_ORDER_WAR | FI_ORDER_WAW;
}

static bool all_paused(unsigned int epoch)
{
	for (int slot = 0; slot < SOAK_WORKERS; slot++)
		if (soak->slot[slot].paused != epoch)
			return false;
	return true;
}

static bool moved_by_rendezvous(void)
{
	const char *transport = ft_opt.transport_name;

	return ft_path_bytes(node, transport, NULL) >
	       ft_path_bytes(node, transport, "eager") + ft_path_bytes(node, transport, "atomic") +
		       ft_path_bytes(node, transport, "direct");
}

void soak_worker(unsigned int who)
{
	struct soak_slot *mine = &soak->slot[who % SOAK_WORKERS];
	struct ft_setup setup = { 0 };

	my_slot = who % SOAK_WORKERS;
	my_life = who / SOAK_WORKERS;
	my_area = (mine->successions++ * SOAK_WORKERS + my_slot) % AREAS;
	dice = message_seed(my_life, 0, 0);
	choose_settings(&setup);
	node = fault_open((int)my_slot, &setup);
	ft_expose(node, ft_alloc((size_t)AREAS * AREA), (size_t)AREAS * AREA,
		  FI_REMOTE_READ | FI_REMOTE_WRITE, KEY);
	fleeting.buf[0] = ft_alloc(FLEETING);
	fleeting.buf[1] = ft_alloc(FLEETING);
	move_fleeting();
	for (int slot = 0; slot < SOAK_WORKERS; slot++)
		mine->sent[slot] = 0;
	mine->life = my_life;

	while (!soak->over) {
		unsigned int epoch = soak->epoch;
		bool quiet;

		mine->paused = epoch;
		quiet = epoch % 2 == 0 && all_paused(epoch);
		for (unsigned int slot = 0; slot < SOAK_WORKERS; slot++)
			quiet &= tend(slot, epoch % 2);
		if (quiet && mine->settled != epoch) {
			soak->by_rendezvous += moved_by_rendezvous();
			soak->directly += ft_path_ops(node, NULL, "direct") > 0;
			soak->recalled += ft_event(node, "recalled") > 0;
			mine->settled = epoch;
		}
		ft_progress();
		if (!ft_below(&dice, 50))
			move_fleeting();
		/* Now and then it computes, and its peers' transfers go on without it. */
		if (!ft_below(&dice, 1000))
			ft_sleep(0.003);
	}
	FT_OK(fi_close(&fleeting.mr->fid));
	ft_close(node);
}
