/* SPDX-License-Identifier: BSD-2-Clause */
/* Listening, connecting and accepting, and reading a node's EQ. */
#include "harness/connected.h"

#include "harness/board.h"

struct ft_name ft_listen(struct ft_node *node)
{
	struct ft_name name = { .len = sizeof(name.bytes) };

	MUST(fi_passive_ep(node->fabric, node->info, &node->pep, NULL));
	MUST(fi_pep_bind(node->pep, &node->eq->fid, 0));
	MUST(fi_listen(node->pep));
	MUST(fi_getname(&node->pep->fid, name.bytes, &name.len));
	return name;
}

void ft_dial(struct ft_node *node, const struct ft_name *server, const void *data, size_t len)
{
	ft_open_endpoint(node, node->info);
	MUST(fi_connect(node->ep, server->bytes, data, len));
}

void ft_accept(struct ft_node *node, struct fi_info *request, const void *data, size_t len)
{
	ft_open_endpoint(node, request);
	fi_freeinfo(request);
	MUST(fi_accept(node->ep, data, len));
}

bool ft_cm_read(struct ft_node *node, struct ft_cm_event *event, int timeout)
{
	_Alignas(struct fi_eq_cm_entry) char bytes[sizeof(struct fi_eq_cm_entry) + FT_PRIVATE_MAX];
	struct fi_eq_err_entry error = { .err_data = event->data, .err_data_size = FT_PRIVATE_MAX };
	struct fi_eq_cm_entry *entry = (void *)bytes;
	ssize_t got;

	*event = (struct ft_cm_event){ 0 };
	got = fi_eq_sread(node->eq, &event->type, bytes, sizeof(bytes), timeout, 0);
	if (got == -FI_EAGAIN)
		return false;
	if (got == -FI_EAVAIL) {
		ft_check_return(fi_eq_readerr(node->eq, &error, 0), sizeof(error), "fi_eq_readerr");
		event->err = error.err;
		event->fid = error.fid;
		event->len = error.err_data_size;
		return true;
	}
	if (got < (ssize_t)sizeof(*entry))
		ft_check_return(got, sizeof(*entry), "fi_eq_sread");
	event->fid = entry->fid;
	event->info = entry->info;
	event->len = (size_t)got - sizeof(*entry);
	memcpy(event->data, entry->data, event->len);
	return true;
}

struct ft_cm_event ft_cm_check(struct ft_node *node, uint32_t type, int err)
{
	struct ft_cm_event event;

	if (!ft_cm_read(node, &event, -1))
		ft_fail("fi_eq_sread has no timeout, but returned without an event");
	if (event.type != type || event.err != err)
		ft_fail("the EQ has event %u with error %d, not %u with %d", event.type, event.err,
			type, err);
	if (event.fid != (type == FI_CONNREQ ? &node->pep->fid : &node->ep->fid))
		ft_fail("the event is of another object");
	return event;
}

/* Every peer's address is one that names nothing, since a connected endpoint has to ignore it. */
void ft_connect_pair(struct ft_node *node)
{
	struct ft_name mine = { 0 };

	if (ft_ranks != 2)
		ft_skip("a connected endpoint has one peer, in another process");
	if (ft_rank == 0)
		mine = ft_listen(node);
	ft_allgather(&mine, sizeof(mine), node->name);
	if (ft_rank == 0)
		ft_accept(node, ft_cm_check(node, FI_CONNREQ, 0).info, NULL, 0);
	else
		ft_dial(node, &node->name[0], NULL, 0);
	ft_cm_check(node, FI_CONNECTED, 0);
	node->peer[0] = node->peer[1] = FI_ADDR_NOTAVAIL;
	ft_barrier_wait(true);
}
