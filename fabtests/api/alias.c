/* SPDX-License-Identifier: BSD-2-Clause */
/* Aliases of endpoints and of contexts. */
#include "harness/scalable.h"
#include "harness/xfer.h"

/* A node that posts through an alias, and completes where its parent does. */
static struct ft_node *alias_of(struct ft_node *node, uint64_t flags)
{
	struct ft_node *alias = memcpy(ft_alloc(sizeof(*alias)), node, sizeof(*alias));

	FT_OK(fi_ep_alias(node->ep, &alias->ep, flags));
	return alias;
}

/* The endpoint's own defaults report nothing, so every completion shows the alias's flags. */
FT_TEST(alias, every_call_has_its_flags, .on = FT_ANY)
{
	struct ft_node *node = ft_start(
		&(struct ft_setup){ .selective = FI_TRANSMIT | FI_RECV, .counters = true });
	struct ft_node *sends = alias_of(node, FI_TRANSMIT | FI_COMPLETION);
	struct ft_node *both = alias_of(sends, FI_RECV | FI_COMPLETION);
	struct xfer *send, *silent;

	xfer_window(node, MEDIUM);
	for (enum xfer_form form = 0; form < FORMS; form++) {
		uint64_t flags = form == MESSAGE ? FI_COMPLETION : 0, seed = 1 + form;
		enum xfer_form in = form <= MESSAGE ? form : PLAIN;

		for (int tagged = 0; tagged < 2; tagged++) {
			send = SEND(both, .len = SMALL, .form = form, .flags = flags,
				    .tagged = tagged, .tag = 9, .data = 3);
			DELIVERED(send, RECV(both, .len = SMALL, .form = in, .flags = flags,
					     .tagged = tagged, .tag = 9));
		}
		if (form == WITH_DATA || form == INJECT_DATA)
			continue;
		DONE(WRITE(both, .len = SMALL, .form = form, .flags = flags, .key = KEY,
			   .seed = seed));
		READ_AS(READ(both, .len = SMALL, .form = in, .flags = flags, .key = KEY), seed);
	}
	silent = RECV(sends, .len = SMALL);
	DONE(SEND(sends, .len = SMALL));
	PENDING(silent);
	ft_expect_path(both, "eager");
	FT_RET(fi_close(&node->ep->fid), -FI_EBUSY);
	FT_OK(fi_close(&sends->ep->fid));
	FT_OK(fi_close(&both->ep->fid));
}

FT_TEST(alias, atomics_and_remote_data, .on = FT_SELF)
{
	struct ft_node *node = ft_start(&(struct ft_setup){ .selective = FI_TRANSMIT });
	struct fid_ep *ep = alias_of(node, FI_TRANSMIT | FI_COMPLETION)->ep;
	uint64_t *word = xfer_window(node, 8), two = 2, four = 4, before = 0;
	struct ft_op ops[4] = { 0 }, target;

	*word = 0;
	FT_POST(fi_atomic(ep, &two, 1, NULL, 0, 0, KEY, FI_UINT64, FI_SUM, &ops[0]));
	FT_POST(fi_fetch_atomic(ep, &two, 1, NULL, &before, NULL, 0, 0, KEY, FI_UINT64, FI_SUM,
				&ops[1]));
	ft_done(&ops[0]);
	ft_done(&ops[1]);
	FT_EQ(before, 2);
	FT_POST(fi_compare_atomic(ep, &two, 1, NULL, &four, NULL, &before, NULL, 0, 0, KEY,
				  FI_UINT64, FI_CSWAP, &ops[2]));
	ft_done(&ops[2]);
	FT_EQ(before, 4);
	FT_EQ(*word, 2);
	FT_POST(fi_writedata(ep, &four, 8, NULL, 7, 0, 0, KEY, &ops[3]));
	ft_done(&ops[3]);
	ft_next(node, &target);
	FT_EQ(target.entry.data, 7);
	FT_OK(fi_close(&ep->fid));
}

FT_TEST(alias, control_calls, .on = FT_SELF)
{
	struct ft_node *node = ft_start(NULL), *alias = alias_of(node, FI_TRANSMIT | FI_INJECT);
	struct ft_name name = ft_name_of(alias);
	uint64_t flags = FI_TRANSMIT;
	struct xfer *recv;
	struct fid_ep *ep;

	FT_RET(fi_ep_alias(node->ep, &ep, FI_TRANSMIT | FI_RECV), -FI_EINVAL);
	FT_RET(fi_ep_alias(node->ep, &ep, FI_RECV | FI_INJECT), -FI_EBADFLAGS);
	FT_RET(fi_ep_alias(node->ep, &ep, FI_TRANSMIT | FI_TRIGGER), -FI_EBADFLAGS);
	FT_TRUE(!memcmp(name.bytes, node->name[0].bytes, name.len));
	FT_OK(fi_control(&alias->ep->fid, FI_GETOPSFLAG, &flags));
	FT_EQ(flags, FI_INJECT);
	flags = FI_TRANSMIT;
	FT_OK(fi_control(&node->ep->fid, FI_GETOPSFLAG, &flags));
	FT_EQ(flags, 0);
	FT_RET(fi_send(alias->ep, ft_alloc(LARGE), LARGE, NULL, 0, NULL), -FI_EMSGSIZE);
	FT_OK(fi_control(&alias->ep->fid, FI_SETOPSFLAG, &(uint64_t){ FI_TRANSMIT }));
	recv = RECV(alias, .len = LARGE);
	DELIVERED(SEND(alias, .len = LARGE), recv);
	recv = RECV(node, .len = SMALL);
	FT_OK(fi_cancel(&alias->ep->fid, &recv->op));
	FAILED(recv, FI_ECANCELED);
	FT_OK(fi_close(&alias->ep->fid));
}

FT_TEST(alias, of_contexts, .on = FT_ANY)
{
	struct ft_scalable *sep = ft_scalable_start(NULL, 2);
	struct ft_node *tx = alias_of(sep->tx[1], FI_TRANSMIT | FI_DELIVERY_COMPLETE);
	struct ft_node *rx = alias_of(sep->rx[1], FI_RECV);
	struct xfer *send = TSEND(tx, .len = MEDIUM);

	DELIVERED(send, TRECV(rx, .len = MEDIUM));
	ft_expect_path(rx, "eager");
	FT_RET(fi_close(&sep->rx[1]->ep->fid), -FI_EBUSY);
	FT_OK(fi_close(&tx->ep->fid));
	FT_OK(fi_close(&rx->ep->fid));
	ft_scalable_close(sep, false);
}
