/* SPDX-License-Identifier: BSD-2-Clause */
/* Address vectors, and where a message says that it came from. */
#include <string.h>

#include "harness/xfer.h"

enum { MANY = 500000 };

static void meet(struct ft_node *node, int who, int whom)
{
	if (ft_is(who))
		node->peer[whom] = ft_insert(node, &node->name[whom]);
}

/* Names that differ in their port, end to end. Nothing is sent to them. */
static char *made_up_names(const struct ft_name *model, size_t count)
{
	char *names = ft_alloc(count * model->len);

	for (size_t i = 0; i < count; i++) {
		char *name = memcpy(names + i * model->len, model->bytes, model->len);

		name[2] = (char)(1 + i / 256);
		name[3] = (char)i;
	}
	return names;
}

static void expect_name(struct ft_node *node, fi_addr_t addr, const char *want)
{
	struct ft_name got = { .len = sizeof(got.bytes) };

	FT_OK(fi_av_lookup(node->av, addr, got.bytes, &got.len));
	FT_EQ(got.len, node->info->src_addrlen);
	FT_TRUE(!memcmp(got.bytes, want, got.len));
}

FT_TEST(av, table_indices, .on = FT_SELF)
{
	enum { COUNT = 5000 };
	struct ft_node *node = ft_open(NULL);
	struct ft_name mine = ft_name_of(node);
	char *names = made_up_names(&mine, COUNT + 4);
	fi_addr_t holes[] = { 4000, 7, 300 }, got[4];

	FT_RET(fi_av_insert(node->av, names, COUNT, NULL, 0, NULL), COUNT);
	for (size_t i = 0; i < COUNT; i++)
		expect_name(node, i, names + i * mine.len);
	FT_OK(fi_av_remove(node->av, holes, FT_COUNT(holes), 0));
	FT_RET(fi_av_lookup(node->av, 7, mine.bytes, &(size_t){ FT_NAME_MAX }), -FI_EINVAL);
	FT_RET(fi_av_remove(node->av, holes, 1, 0), -FI_EINVAL);
	FT_RET(fi_av_remove(node->av, &(fi_addr_t){ COUNT }, 1, 0), -FI_EINVAL);
	FT_RET(fi_av_insert(node->av, names + COUNT * mine.len, 4, got, 0, NULL), 4);
	FT_TRUE(got[0] == 7 && got[1] == 300 && got[2] == 4000 && got[3] == COUNT);
	for (size_t i = 0; i < 4; i++)
		expect_name(node, got[i], names + (COUNT + i) * mine.len);
}

FT_TEST(av, lowest_free_index_at_random, .on = FT_SELF)
{
	enum { SLOTS = 300, STEPS = 20000 };
	struct ft_node *node = ft_open(NULL);
	struct ft_name mine = ft_name_of(node);
	bool used[SLOTS] = { false };
	uint64_t random = ft_opt.seed;

	for (int step = 0; step < STEPS; step++) {
		fi_addr_t addr = ft_below(&random, SLOTS);

		if (used[addr]) {
			FT_OK(fi_av_remove(node->av, &addr, 1, 0));
		} else {
			for (addr = 0; used[addr];)
				addr++;
			FT_EQ(ft_insert(node, &mine), addr);
		}
		used[addr] = !used[addr];
	}
}

/* A search for each free index would pass MANY * MANY slots in all, and meet the watchdog. */
FT_TEST(av, reuse_at_both_ends, .on = FT_SELF)
{
	const size_t many = ft_scale(MANY, MANY / 20);
	struct ft_node *node = ft_open(NULL);
	struct ft_name mine = ft_name_of(node);
	fi_addr_t ends[] = { 0, many - 1 };

	for (size_t i = 0; i < many; i++)
		ft_insert(node, &mine);
	for (size_t i = 0; i < many; i++) {
		FT_OK(fi_av_remove(node->av, ends, FT_COUNT(ends), 0));
		FT_EQ(ft_insert(node, &mine), 0);
		FT_EQ(ft_insert(node, &mine), many - 1);
	}
}

/*
 * After each change to the AV, a completion's source is looked up afresh. That must not visit
 * every copy of the name, nor every name that differs from it in the token alone.
 */
FT_TEST(av, source_among_many_copies, .on = FT_SELF)
{
	const size_t many = ft_scale(MANY, MANY / 20);
	struct ft_node *node = ft_open(NULL);
	struct ft_name mine = ft_name_of(node), other = mine;

	other.bytes[TOKEN_AT]++;
	for (size_t i = 0; i < many; i++) {
		memcpy(other.bytes + TOKEN_AT + 1, &i, sizeof(i));
		ft_insert(node, i % 2 ? &mine : &other);
	}
	for (fi_addr_t lowest = 1; lowest < many; lowest += 2) {
		struct fi_cq_tagged_entry entry;
		fi_addr_t source;

		FT_POST(fi_recv(node->ep, NULL, 0, NULL, FI_ADDR_UNSPEC, NULL));
		FT_POST(fi_inject(node->ep, NULL, 0, many - 1));
		while (fi_cq_readfrom(node->cq, &entry, 1, &source) != 1)
			ft_drive();
		FT_EQ(source, lowest);
		FT_OK(fi_av_remove(node->av, &lowest, 1, 0));
	}
	ft_expect_path(node, "eager");
}

FT_TEST(av, bad_names, .on = FT_SELF)
{
	struct ft_node *node = ft_open(NULL);
	struct ft_name mine = ft_name_of(node);
	char *names = made_up_names(&mine, 4);
	fi_addr_t got[4];
	int errors[4];

	memset(names + mine.len, 0, mine.len);
	names[2 * mine.len + 1] = 99; /* the form */
	FT_RET(fi_av_insert(node->av, names, 4, got, FI_SYNC_ERR, errors), 2);
	FT_TRUE(got[1] == FI_ADDR_NOTAVAIL && got[2] == FI_ADDR_NOTAVAIL);
	FT_TRUE(!errors[0] && errors[1] && errors[2] && !errors[3]);
	expect_name(node, got[3], names + 3 * mine.len);
	FT_RET(fi_av_insert(node->av, NULL, 0, NULL, 0, NULL), 0);
	FT_RET(fi_av_insert(node->av, names, 1, got, UINT64_C(1) << 3, NULL), -FI_EBADFLAGS);
}

FT_TEST(av, short_buffers, .on = FT_SELF)
{
	struct ft_node *node = ft_start(NULL);
	char *buf = ft_alloc(FT_ERROR_MAX), whole[FT_ERROR_MAX];
	size_t len = 5;

	FT_RET(fi_getname(&node->ep->fid, buf, &len), -FI_ETOOSMALL);
	FT_EQ(len, node->name[0].len);
	len = 0;
	FT_RET(fi_getname(&node->ep->fid, NULL, &len), -FI_ETOOSMALL);
	FT_EQ(len, node->name[0].len);
	len = 5;
	FT_OK(fi_av_lookup(node->av, node->peer[0], buf, &len));
	FT_EQ(len, node->name[0].len);
	FT_TRUE(!memcmp(buf, node->name[0].bytes, 5));

	len = sizeof(whole);
	FT_TRUE(fi_av_straddr(node->av, node->name[0].bytes, whole, &len) == whole);
	FT_EQ(len, strlen(whole) + 1);
	FT_CHECK(strstr(whole, ft_host(0)), "no address in \"%s\"", whole);
	len = 5;
	fi_av_straddr(node->av, node->name[0].bytes, buf, &len);
	FT_EQ(len, strlen(whole) + 1);
	FT_TRUE(!strncmp(buf, whole, 4) && !buf[4]);
	ft_verify_blank(buf + 5, FT_ERROR_MAX - 5);
}

static void remove_and_insert(enum fi_av_type type)
{
	struct ft_node *node = ft_start(&(struct ft_setup){ .av_type = type });

	for (int round = 0; round < 3; round++) {
		USABLE(node);
		ft_barrier();
		FT_OK(fi_av_remove(node->av, node->peer, ft_ranks, 0));
		FT_RET(fi_inject(node->ep, NULL, 0, node->peer[1]), -FI_EINVAL);
		/* Every other round, the addresses change places. */
		for (int i = 0; i < ft_ranks; i++) {
			int rank = round % 2 ? i : ft_ranks - 1 - i;

			node->peer[rank] = ft_insert(node, &node->name[rank]);
		}
		if (ft_ranks == 1)
			node->peer[1] = node->peer[0];
		ft_barrier();
	}
	USABLE(node);
}

FT_TEST(av, table_reuse, .on = FT_ANY)
{
	remove_and_insert(FI_AV_TABLE);
}

FT_TEST(av, map_reuse, .on = FT_ANY)
{
	remove_and_insert(FI_AV_MAP);
}

FT_TEST(av, index_goes_to_another_peer, .ranks = 3)
{
	struct ft_node *node = ft_start_with_empty_av(NULL);

	for (int to = 1; to <= 2; to++) {
		struct xfer *send;

		meet(node, 0, to);
		send = SEND(node, .to = to, .len = SMALL);
		DELIVERED(send, RECV(node, .to = to, .len = SMALL));
		ft_barrier();
		if (ft_is(0)) {
			FT_EQ(node->peer[to], 0);
			FT_OK(fi_av_remove(node->av, &node->peer[to], 1, 0));
		}
	}
	ft_expect_path(node, "eager");
}

FT_TEST(av, inserted_twice, .on = FT_ANY)
{
	struct ft_node *node = ft_start(NULL);
	fi_addr_t again = ft_insert(node, &node->name[1]);
	struct xfer *send[4];

	for (int i = 0; i < 4; i++)
		send[i] = SEND(node, .len = i ? SMALL : LARGE, .addr = i % 2 ? &again : NULL);
	for (int i = 0; i < 4; i++)
		DELIVERED(send[i], RECV(node, .len = LARGE));
	ft_barrier();
	FT_OK(fi_av_remove(node->av, &again, 1, 0));
	USABLE(node);
}

/*
 * A sender that is not in the AV is served. Its messages have no source address until the program
 * inserts its name.
 */
FT_TEST(av, unknown_sender)
{
	struct ft_node *node = ft_start_with_empty_av(NULL);
	struct xfer *send;

	ft_fill(xfer_window(node, LARGE), LARGE, 1);
	meet(node, 0, 1);
	ft_barrier();
	EACH_CLASS(len) {
		send = SEND(node, .len = len);
		DELIVERED(send, RECV(node, .len = len));
		READ_AS(READ(node, .len = len, .key = KEY), 1);
	}
	ft_barrier();
	if (ft_is(1))
		FT_RET(fi_inject(node->ep, NULL, 0, 0), -FI_EINVAL);

	/* One that arrived before the insertion matches a receive directed at the new address. */
	send = TSEND(node, .len = SMALL, .flags = FI_DELIVERY_COMPLETE);
	if (send->mine)
		ft_done(&send->op);
	ft_barrier();
	meet(node, 1, 0);
	DELIVERED(send, TRECV(node, .len = SMALL, .directed = true));
	USABLE(node);
}

/* The error entry is the whole completion, and carries a name good enough to answer to. */
/* The send reuses the request of the receive before it, which did have a source. */
FT_TEST(av, sends_have_no_source)
{
	struct ft_node *node = ft_start(&(struct ft_setup){ .caps = FI_SOURCE });

	EACH_CLASS(len) {
		struct xfer *send, *recv;

		DELIVERED(SEND(node, .len = MEDIUM), RECV(node, .len = MEDIUM));
		send = SEND(node, .from = 1, .to = 0, .len = len, .flags = FI_DELIVERY_COMPLETE);
		recv = RECV(node, .from = 1, .to = 0, .len = len);
		if (send->mine) {
			ft_wait(&send->op);
			FT_EQ(send->op.source, FI_ADDR_NOTAVAIL);
		}
		DELIVERED(send, recv);
	}
	ft_expect_path(node, "eager");
}

FT_TEST(av, source_error)
{
	struct ft_node *node = ft_start_with_empty_av(&(struct ft_setup){ .caps = FI_SOURCE_ERR });
	struct ft_name name = { 0 };

	meet(node, 0, 1);
	EACH_CLASS(len) {
		struct fi_cq_err_entry error = { .err_data = name.bytes,
						 .err_data_size =
							 len == SMALL ? 0 : sizeof(name.bytes) };
		struct xfer *send = TSEND(node, .len = len, .tag = 4),
			    *recv = TRECV(node, .len = len, .tag = 4);

		if (recv->mine) {
			while (fi_cq_readerr(node->cq, &error, 0) != 1)
				ft_drive();
			FT_EQ(error.err, FI_EADDRNOTAVAIL);
			FT_TRUE(error.op_context == &recv->op && error.len == len &&
				error.tag == 4);
			FT_EQ(error.err_data_size, node->name[0].len);
			FT_TRUE(!memcmp(error.err_data, node->name[0].bytes, error.err_data_size));
			ft_vec_verify(&recv->vec, len, send->seed);
		}
		DONE(send);
	}
	if (ft_is(1))
		node->peer[0] = ft_insert(node, &name);
	ft_barrier();
	USABLE(node);
}

FT_TEST(av, declined, .on = FT_SELF)
{
	struct fi_av_attr bad[] = {
		{ .flags = FI_READ }, { .flags = FI_EVENT }, { .type = 9 }, { .rx_ctx_bits = 33 }
	};
	struct ft_node *node = ft_start(NULL);
	struct fi_av_attr attr = { .type = FI_AV_UNSPEC };
	struct fid_av *av;

	for (size_t i = 0; i < FT_COUNT(bad); i++)
		FT_CHECK(fi_av_open(node->domain, &bad[i], &av, NULL) < 0, "case %zu was accepted",
			 i);
	FT_OK(fi_av_open(node->domain, &attr, &av, NULL));
	FT_TRUE(attr.type == FI_AV_TABLE || attr.type == FI_AV_MAP);
	FT_OK(fi_close(&av->fid));
}
