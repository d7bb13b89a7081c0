/* SPDX-License-Identifier: BSD-2-Clause */
/* Driving nodes, and reading their completions. */
#include <poll.h>
#include <stdio.h>

#include "harness/board.h"
#include "harness/node.h"

enum { BATCH = 16, SLEEPERS_MAX = 16 };

void ft_drive(void)
{
	struct ft_node *node;

	LIST_FOREACH(node, &ft_nodes, link) {
		if (node->cq)
			fi_cq_read(node->cq, NULL, 0);
		else if (node->cntr[0])
			fi_cntr_read(node->cntr[0]);
	}
	ft_relax();
}

static void record(struct ft_node *node, const struct fi_cq_err_entry *entry, fi_addr_t source)
{
	struct ft_op *op = entry->op_context;
	const char *text;

	if (!op || op->many) {
		op = ft_zeroed(sizeof(*op));
		STAILQ_INSERT_TAIL(&node->unclaimed, op, link);
	}
	if (op->done)
		ft_fail("an operation completed twice, now with error %d", entry->err);
	op->entry = *entry;
	op->source = source;
	if (entry->err) {
		text = fi_cq_strerror(node->cq, entry->prov_errno, entry->err_data, NULL, 0);
		snprintf(op->error, sizeof(op->error), "%s", text ? text : "");
	}
	op->done = true;
}

static void read_cq(struct ft_node *node, bool blocks)
{
	struct fi_cq_tagged_entry entries[BATCH];
	fi_addr_t sources[BATCH];
	ssize_t count = blocks ? fi_cq_sreadfrom(node->cq, entries, BATCH, sources, NULL, -1) :
				 fi_cq_readfrom(node->cq, entries, BATCH, sources);

	if (count == -FI_EAVAIL) {
		struct fi_cq_err_entry entry = { 0 };

		/* Another thread may have taken it. */
		if (fi_cq_readerr(node->cq, &entry, 0) == 1)
			record(node, &entry, FI_ADDR_NOTAVAIL);
	} else if (count <= 0) {
		ft_check_return(count, -FI_EAGAIN, "fi_cq_readfrom");
	}
	for (ssize_t i = 0; i < count; i++) {
		struct fi_cq_err_entry entry = { 0 };

		/* An error entry starts with the fields of a tagged one. */
		memcpy(&entry, &entries[i], sizeof(entries[i]));
		record(node, &entry, sources[i]);
	}
}

void ft_poll(struct ft_node *node)
{
	read_cq(node, false);
}

void ft_progress(void)
{
	struct ft_node *node;

	LIST_FOREACH(node, &ft_nodes, link) {
		if (node->cq)
			ft_poll(node);
		else if (node->cntr[0])
			fi_cntr_read(node->cntr[0]);
	}
	ft_relax();
}

static void repeat(void (*turn)(void), double seconds)
{
	double end = ft_now() + seconds;

	do
		turn();
	while (ft_now() < end);
}

void ft_drive_for(double seconds)
{
	repeat(ft_drive, seconds);
}

void ft_progress_for(double seconds)
{
	repeat(ft_progress, seconds);
}

static void sleep_on_descriptors(void)
{
	struct pollfd fds[SLEEPERS_MAX];
	struct ft_node *node;
	nfds_t count = 0;

	LIST_FOREACH(node, &ft_nodes, link) {
		if (!node->cq && !node->cntr[0])
			continue;
		if (!node->cq || node->setup.waiting != FT_IN_POLL || count == SLEEPERS_MAX ||
		    fi_trywait(node->fabric, &(struct fid *){ &node->cq->fid }, 1))
			return;
		MUST(fi_control(&node->cq->fid, FI_GETWAIT, &fds[count].fd));
		fds[count++].events = POLLIN;
	}
	poll(fds, count, count ? -1 : 0);
}

/* One turn of a wait that only a completion can end. */
static void await_completion(void)
{
	struct ft_node *first = LIST_FIRST(&ft_nodes);

	if (first && first->setup.waiting == FT_IN_SREAD) {
		read_cq(first, true);
		return;
	}
	if (first && first->setup.waiting == FT_IN_POLL)
		sleep_on_descriptors();
	ft_progress();
}

int ft_op_wait(struct ft_op *op)
{
	while (!op->done)
		await_completion();
	return op->entry.err;
}

void ft_op_expect(struct ft_op *op, int err)
{
	if (ft_op_wait(op) != err)
		ft_fail("an operation ended with %d (%s), not %d (%s) %s", op->entry.err,
			fi_strerror(op->entry.err), err, fi_strerror(err), op->error);
}

void ft_op_next(struct ft_node *node, struct ft_op *op)
{
	struct ft_op *first;

	while (!(first = STAILQ_FIRST(&node->unclaimed)))
		await_completion();
	STAILQ_REMOVE_HEAD(&node->unclaimed, link);
	memcpy(op, first, sizeof(*op));
	ft_free(first);
}

void ft_sleep_until(struct ft_node *node, struct ft_op *op)
{
	struct fi_cq_tagged_entry entry;

	FT_RET(fi_cq_sread(node->cq, &entry, 1, NULL, -1), 1);
	FT_TRUE(entry.op_context == op);
}
