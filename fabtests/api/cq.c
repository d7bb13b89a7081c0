/* SPDX-License-Identifier: BSD-2-Clause */
/* Completion queues and event queues, read directly. */
#include <string.h>

#include "harness/xfer.h"

static void read_one(struct fid_cq *cq, void *entry, ssize_t want)
{
	ssize_t ret;

	while ((ret = fi_cq_read(cq, entry, 1)) == -FI_EAGAIN)
		ft_relax();
	ft_check_return(ret, want, "fi_cq_read");
}

static void format(enum fi_cq_format format, size_t size)
{
	enum { COUNT = 5 };
	struct ft_node *node = ft_start(&(struct ft_setup){ .format = format, .counters = true });
	char *entries = ft_alloc((COUNT + 1) * size);
	struct xfer *recv[COUNT];

	for (int i = 0; i < COUNT; i++) {
		recv[i] = TRECV(node, .len = SMALL, .tag = i);
		TSEND(node, .len = i + 1, .tag = i, .form = INJECT_DATA, .data = 10 + i);
	}
	if (!ft_is(1))
		return;
	while (fi_cntr_read(node->cntr[FT_RECV]) < COUNT)
		ft_relax();
	FT_RET(fi_cq_read(node->cq, entries, 2), 2);
	ft_verify_blank(entries + 2 * size, size);
	FT_RET(fi_cq_read(node->cq, entries + 2 * size, COUNT), COUNT - 2);
	ft_verify_blank(entries + COUNT * size, size);
	for (int i = 0; i < COUNT; i++) {
		/*
		 * Each entry format is a prefix of the next. The `buf` field matters only to
		 * FI_MULTI_RECV.
		 */
		struct fi_cq_tagged_entry want = { &recv[i]->op,
						   FI_TAGGED | FI_RECV | FI_REMOTE_CQ_DATA,
						   i + 1,
						   NULL,
						   10 + i,
						   i },
					  got = want;

		memcpy(&got, entries + i * size, size);
		got.buf = NULL;
		FT_CHECK(!memcmp(&got, &want, sizeof(got)), "entry %d of format %d", i, format);
	}
	ft_expect_path(node, "eager");
}

FT_TEST(cq, formats, .on = FT_ANY)
{
	format(FI_CQ_FORMAT_CONTEXT, sizeof(struct fi_cq_entry));
	format(FI_CQ_FORMAT_MSG, sizeof(struct fi_cq_msg_entry));
	format(FI_CQ_FORMAT_DATA, sizeof(struct fi_cq_data_entry));
	format(FI_CQ_FORMAT_TAGGED, sizeof(struct fi_cq_tagged_entry));
}

/*
 * An error entry keeps its position in the CQ and blocks those behind it. Reading it writes only
 * the fields that API 1.17 has.
 */
FT_TEST(cq, error_in_line, .on = FT_ANY)
{
	struct ft_node *node = ft_start(&(struct ft_setup){ .counters = true });
	struct fi_cq_err_entry *error = ft_alloc(sizeof(*error) + 64);
	const size_t known = offsetof(struct fi_cq_err_entry, err_data_size) + sizeof(size_t);
	struct fi_cq_tagged_entry entries[3];
	struct xfer *recv[3];

	memset(error, 0, known);
	FT_RET(fi_cq_read(node->cq, entries, 3), -FI_EAGAIN);
	FT_RET(fi_cq_readerr(node->cq, error, 0), -FI_EAGAIN);
	for (int i = 0; i < 3; i++) {
		recv[i] = RECV(node, .len = i == 1 ? 10 : SMALL);
		SEND(node, .len = SMALL, .form = INJECT);
	}
	if (!ft_is(1))
		return;
	while (fi_cntr_read(node->cntr[FT_RECV]) < 2)
		ft_relax();
	FT_RET(fi_cq_read(node->cq, entries, 3), 1);
	FT_RET(fi_cq_read(node->cq, entries, 3), -FI_EAVAIL);
	FT_RET(fi_cq_read(node->cq, entries, 3), -FI_EAVAIL);
	FT_RET(fi_cq_readerr(node->cq, error, 0), 1);
	FT_TRUE(error->op_context == &recv[1]->op);
	FT_EQ(error->err, FI_ETRUNC);
	FT_EQ(error->len, 10);
	FT_EQ(error->olen, SMALL - 10);
	ft_verify_blank((char *)error + sizeof(*error), 64);
	FT_RET(fi_cq_read(node->cq, entries, 3), 1);
	FT_TRUE(entries[0].op_context == &recv[2]->op);
	ft_expect_path(node, "eager");
}

/* The text of an error goes into the caller's buffer, however short, or into a lent one. */
FT_TEST(cq, error_text, .on = FT_ANY)
{
	static const size_t rooms[] = { 0, 1, 9, FT_ERROR_MAX };
	struct ft_node *node = ft_start(NULL);

	for (size_t i = 0; i < FT_COUNT(rooms); i++) {
		char *room = ft_alloc(rooms[i] + 8), text[FT_ERROR_MAX];
		struct fi_cq_err_entry error = { .err_data = room, .err_data_size = rooms[i] };

		WRITE(node, .len = SMALL, .key = KEY);
		if (!ft_is(0))
			continue;
		FT_AT(read_one(node->cq, &error, -FI_EAVAIL));
		FT_RET(fi_cq_readerr(node->cq, &error, 0), 1);
		FT_EQ(error.err, FI_EKEYREJECTED);
		FT_EQ(error.err_data == room, rooms[i] > 0);
		FT_TRUE(!rooms[i] || error.err_data_size <= rooms[i]);
		ft_verify_blank(room + rooms[i], 8);
		FT_TRUE(fi_cq_strerror(node->cq, error.prov_errno, error.err_data, text,
				       sizeof(text)));
		FT_CHECK(rooms[i] % FT_ERROR_MAX || strstr(text, ft_host(1)),
			 "no address in \"%s\"", text);
	}
	USABLE(node);
}

/* Nobody reads either queue until everything has been posted. */
FT_TEST(cq, never_overrun, .on = FT_ANY)
{
	enum { COUNT = 3000 };
	struct ft_node *node = ft_start(&(struct ft_setup){ .cq_size = 4 });
	struct xfer *send[COUNT], *recv[COUNT];
	struct ft_op seen;

	xfer_window(node, SMALL);
	for (int i = 0; i < COUNT; i++) {
		recv[i] = RECV(node, .len = i % 7 ? SMALL : 1);
		send[i] = SEND(node, .len = i % 1000 ? SMALL : LARGE);
		DONE(WRITE(node, .key = KEY, .form = INJECT_DATA, .data = i));
	}
	ft_barrier();
	for (int i = 0; i < COUNT; i++) {
		DELIVERED(send[i], recv[i]);
		if (ft_is(1)) {
			ft_next(node, &seen);
			FT_EQ(seen.entry.data, i);
		}
	}
	ft_expect_rendezvous(node);
}

/* Reading either queue drives the endpoint, and each gets only its own direction. */
FT_TEST(cq, one_for_each_direction, .on = FT_ANY)
{
	struct ft_node *node = ft_open(&(struct ft_setup){ .no_cq = true, .disabled = true });
	struct fi_cq_attr attr = { .format = FI_CQ_FORMAT_CONTEXT };
	struct fi_cq_entry entry;
	struct xfer *send, *recv;
	struct fid_cq *sends;

	FT_OK(fi_cq_open(node->domain, &attr, &sends, NULL));
	FT_OK(fi_cq_open(node->domain, &attr, &node->cq, NULL));
	FT_OK(fi_ep_bind(node->ep, &sends->fid, FI_TRANSMIT));
	FT_OK(fi_ep_bind(node->ep, &node->cq->fid, FI_RECV));
	FT_RET(fi_ep_bind(node->ep, &sends->fid, FI_RECV), -FI_EINVAL);
	FT_OK(fi_enable(node->ep));
	ft_connect(node);
	send = SEND(node, .len = LARGE);
	recv = RECV(node, .len = LARGE);
	if (send->mine) {
		FT_AT(read_one(sends, &entry, 1));
		FT_TRUE(entry.op_context == &send->op);
	}
	if (recv->mine) {
		FT_AT(read_one(node->cq, &entry, 1));
		FT_TRUE(entry.op_context == &recv->op);
	}
	ft_barrier();
	FT_RET(fi_cq_read(sends, &entry, 1), -FI_EAGAIN);
	ft_expect_rendezvous(node);
	FT_OK(fi_close(&node->ep->fid));
	node->ep = NULL;
	FT_OK(fi_close(&sends->fid));
}

/* Each endpoint has its own name and its own matching, on a common queue and address vector. */
FT_TEST(cq, shared_by_endpoints, .on = FT_REMOTE)
{
	enum { COUNT = 3 };
	struct ft_node *node[COUNT] = { ft_start(NULL) };
	struct xfer *send[COUNT], *recv[COUNT];

	for (int i = 1; i < COUNT; i++)
		node[i] = ft_start(&(struct ft_setup){
			.sibling = node[0], .share_av = true, .share_cq = true });
	EACH_CLASS(len) {
		for (int i = 0; i < COUNT; i++)
			recv[i] = RECV(node[i], .len = len);
		for (int i = COUNT; i--;)
			send[i] = SEND(node[i], .len = len);
		for (int i = 0; i < COUNT; i++)
			DELIVERED(send[i], recv[i]);
	}
	ft_barrier();
	ft_expect_rendezvous(node[2]);
	ft_close(node[2]);
	USABLE(node[1]);
}

FT_TEST(cq, bad_attributes, .on = FT_SELF)
{
	struct fi_cq_attr bad[] = { { .format = 99 },
				    { .wait_obj = FI_WAIT_MUTEX_COND },
				    { .wait_obj = FI_WAIT_SET },
				    { .wait_obj = 99 },
				    { .flags = UINT64_C(1) << 43 } };
	struct ft_node *node = ft_start(NULL);
	struct fi_cq_tagged_entry entry;
	struct fid_cq *cq;
	int fd;

	for (size_t i = 0; i < FT_COUNT(bad); i++)
		FT_CHECK(fi_cq_open(node->domain, &bad[i], &cq, NULL) < 0, "case %zu was accepted",
			 i);
	FT_RET(fi_cq_sread(node->cq, &entry, 1, NULL, -1), -FI_EINVAL);
	FT_TRUE(fi_control(&node->cq->fid, FI_GETWAIT, &fd) < 0);
	USABLE(node);
}

FT_TEST(eq, write_and_read, .on = FT_SELF)
{
	enum { COUNT = 100 };
	struct ft_node *node = ft_open(&(struct ft_setup){ .disabled = true });
	struct fi_eq_attr attr = { .size = COUNT, .flags = FI_WRITE };
	struct fi_eq_err_entry error = { 0 };
	struct fi_eq_entry entry;
	struct fid_eq *eq;
	uint32_t event;

	FT_OK(fi_eq_open(node->fabric, &attr, &eq, NULL));
	FT_OK(fi_ep_bind(node->ep, &eq->fid, 0));
	FT_OK(fi_enable(node->ep));
	FT_RET(fi_eq_read(eq, &event, &entry, sizeof(entry), 0), -FI_EAGAIN);
	FT_RET(fi_eq_readerr(eq, &error, 0), -FI_EAGAIN);
	for (int i = 0; i < COUNT; i++)
		FT_RET(fi_eq_write(eq, FI_NOTIFY, &(struct fi_eq_entry){ .data = i }, sizeof(entry),
				   0),
		       sizeof(entry));
	FT_RET(fi_eq_read(eq, &event, &entry, sizeof(entry) - 1, 0), -FI_ETOOSMALL);
	/* One is left for the close to free. */
	for (int i = 0; i < 2 * (COUNT - 1); i++) {
		FT_RET(fi_eq_read(eq, &event, &entry, sizeof(entry), i % 2 ? 0 : FI_PEEK),
		       sizeof(entry));
		FT_EQ(event, FI_NOTIFY);
		FT_EQ(entry.data, i / 2);
	}
	FT_RET(fi_close(&eq->fid), -FI_EBUSY);
	FT_OK(fi_close(&node->ep->fid));
	node->ep = NULL;
	FT_OK(fi_close(&eq->fid));
}

FT_TEST(cq, ignores_wait_cond_without_a_wait_object, .on = FT_SELF)
{
	struct ft_node *node = ft_open(NULL);
	struct fi_cq_attr attr = { .wait_obj = FI_WAIT_UNSPEC, .wait_cond = 99 };
	struct fid_cq *cq;

	FT_RET(fi_cq_open(node->domain, &attr, &cq, NULL), -FI_EINVAL);
	attr.wait_obj = FI_WAIT_NONE;
	FT_OK(fi_cq_open(node->domain, &attr, &cq, NULL));
	FT_OK(fi_close(&cq->fid));
}

/* After the first read, the entry holds the provider's buffer and the size of a short text. */
FT_TEST(cq, error_entry_used_twice, .on = FT_SELF)
{
	struct ft_node *node = ft_start(NULL);
	struct fi_msg_tagged peek = { .addr = FI_ADDR_UNSPEC };
	struct fi_cq_err_entry entry = { 0 };

	FT_OK(fi_trecvmsg(node->ep, &peek, FI_PEEK));
	FT_RET(fi_cq_readerr(node->cq, &entry, 0), 1);
	FT_OK(fi_write(node->ep, NULL, 0, NULL, node->peer[0], 0, KEY, &entry));
	while (fi_cq_readerr(node->cq, &entry, 0) == -FI_EAGAIN)
		ft_relax();
	FT_EQ(entry.err, FI_EKEYREJECTED);
	FT_TRUE(strstr(entry.err_data, "no region with this key"));
}
