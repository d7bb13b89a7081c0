/* SPDX-License-Identifier: BSD-2-Clause */
/* Opens, polls and closes the endpoints that zrndv_perf and zrndv_info use. See node.h. */
#include "common/node.h"

#include <poll.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>

#include <rdma/fi_cm.h>

#include "common/quit.h"

#define CHECK(call) node_check(call, #call)

enum { PAGE = 4096, INJECT_MAX = 256, POLLS_PER_LOOK = 1 << 16, PATHS_MAX = 64 };

void node_check(ssize_t result, const char *call)
{
	if (result)
		quit(OUTCOME_FAILED, "%.*s: %s", (int)strcspn(call, "("), call,
		     fi_strerror((int)-result));
}

/* NULL if the provider has no endpoint with these capabilities. */
static struct fi_info *find(const struct node_options *options, uint64_t caps)
{
	struct fi_info *hints = fi_allocinfo(), *list = NULL, *best;
	int err;

	if (!hints || !(hints->fabric_attr->prov_name = strdup(options->provider)))
		quit(OUTCOME_FAILED, "out of memory");
	hints->caps = caps;
	hints->mode = FI_CONTEXT | FI_CONTEXT2;
	hints->ep_attr->type = options->connected ? FI_EP_MSG : FI_EP_RDM;
	hints->tx_attr->msg_order = hints->rx_attr->msg_order = FI_ORDER_SAS;
	hints->domain_attr->threading = FI_THREAD_DOMAIN;
	hints->domain_attr->mr_mode = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED |
				      FI_MR_PROV_KEY | (options->connected ? 0 : FI_MR_ENDPOINT);
	err = fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, hints, &list);
	/* The connected endpoints of tcp match tags only in a shared context. */
	if (err == -FI_ENODATA && options->connected) {
		hints->ep_attr->rx_ctx_cnt = FI_SHARED_CONTEXT;
		err = fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, hints, &list);
	}
	fi_freeinfo(hints);
	if (err == -FI_ENODATA)
		return NULL;
	node_check(err, "fi_getinfo");
	/* On one host, nothing need listen where others can reach it. */
	for (best = list; !options->remote && best; best = best->next)
		if (best->domain_attr->name && !strcmp(best->domain_attr->name, "lo"))
			break;
	best = fi_dupinfo(best ? best : list);
	fi_freeinfo(list);
	if (!best)
		quit(OUTCOME_FAILED, "out of memory");
	return best;
}

static void add_buffer(struct node *node, uint64_t caps, size_t size)
{
	int mode = node->info->domain_attr->mr_mode;
	bool target = caps & (FI_RMA | FI_ATOMIC);
	uint64_t access = FI_SEND | FI_RECV;
	void *memory;

	if (posix_memalign(&memory, PAGE, PAGE + size))
		quit(OUTCOME_FAILED, "no memory for a buffer of %zu bytes", size);
	node->note = memset(memory, 0, PAGE + size);
	node->data = (char *)memory + PAGE;
	if (!target && !(mode & FI_MR_LOCAL))
		return;
	if (target)
		access |= FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE;
	CHECK(fi_mr_reg(node->domain, memory, PAGE + size, access, 0, 1, 0, &node->mr, NULL));
	if (mode & FI_MR_ENDPOINT) {
		CHECK(fi_mr_bind(node->mr, &node->ep->fid, 0));
		CHECK(fi_mr_enable(node->mr));
	}
	node->desc = fi_mr_desc(node->mr);
	node->address.key = fi_mr_key(node->mr);
	node->address.base = mode & FI_MR_VIRT_ADDR ? (uintptr_t)node->data : PAGE;
}

static void open_endpoint(struct node *node, struct fi_info *info)
{
	CHECK(fi_endpoint(node->domain, info, &node->ep, NULL));
	node->rx = node->ep;
	if (info->ep_attr->rx_ctx_cnt == FI_SHARED_CONTEXT) {
		CHECK(fi_srx_context(node->domain, info->rx_attr, &node->rx, NULL));
		CHECK(fi_ep_bind(node->ep, &node->rx->fid, 0));
	}
	CHECK(fi_ep_bind(node->ep, node->eq ? &node->eq->fid : &node->av->fid, 0));
	CHECK(fi_ep_bind(node->ep, &node->cq->fid, FI_TRANSMIT | FI_RECV));
	CHECK(fi_enable(node->ep));
}

static void start_listening(struct node *node)
{
	CHECK(fi_eq_open(node->fabric, &(struct fi_eq_attr){ .wait_obj = FI_WAIT_UNSPEC },
			 &node->eq, NULL));
	CHECK(fi_passive_ep(node->fabric, node->info, &node->pep, NULL));
	CHECK(fi_pep_bind(node->pep, &node->eq->fid, 0));
	CHECK(fi_listen(node->pep));
}

static struct fi_info *await_event(struct node *node, uint32_t wanted)
{
	struct fi_eq_cm_entry entry;
	uint32_t event;

	if (fi_eq_sread(node->eq, &event, &entry, sizeof(entry), -1, 0) < 0 || event != wanted)
		quit(OUTCOME_FAILED, "the two endpoints cannot connect");
	return entry.info;
}

void node_connect(struct node *node, const struct node_address *server)
{
	struct fi_info *request = server ? NULL : await_event(node, FI_CONNREQ);

	open_endpoint(node, server ? node->info : request);
	fi_freeinfo(request);
	if (server)
		CHECK(fi_connect(node->ep, server->name, NULL, 0));
	else
		CHECK(fi_accept(node->ep, NULL, 0));
	await_event(node, FI_CONNECTED);
}

const char *node_open(struct node *node, const struct node_options *options, uint64_t caps,
		      size_t size)
{
	struct fi_cq_attr cq_attr = { .format = FI_CQ_FORMAT_TAGGED, .size = 1024 };
	struct fi_av_attr av_attr = { .type = FI_AV_TABLE };
	size_t name_len = sizeof(node->address.name);
	struct fi_info *info;

	info = find(options, caps | FI_TAGGED | (options->remote ? FI_REMOTE_COMM : FI_LOCAL_COMM));
	/* The shm of libfabric 1.17 does not claim FI_LOCAL_COMM. */
	if (!info && !options->remote)
		info = find(options, caps | FI_TAGGED);
	if (!info && !find(options, 0))
		quit(OUTCOME_FAILED,
		     "libfabric offers no %s endpoint of this provider; try fi_info or zrndv_info",
		     options->connected ? "connected" : "RDM");
	if (!info)
		return options->remote ? "the capabilities for this test between hosts" :
					 "the capabilities for this test";
	if (size > info->ep_attr->max_msg_size) {
		fi_freeinfo(info);
		return "messages of this size";
	}
	*node = (struct node){ .options = *options, .info = info };
	node->inject = zrndv_min(info->tx_attr->inject_size, INJECT_MAX);
	CHECK(fi_fabric(info->fabric_attr, &node->fabric, NULL));
	CHECK(fi_domain(node->fabric, info, &node->domain, NULL));
	CHECK(fi_cq_open(node->domain, &cq_attr, &node->cq, NULL));
	if (options->connected) {
		start_listening(node);
	} else {
		CHECK(fi_av_open(node->domain, &av_attr, &node->av, NULL));
		open_endpoint(node, info);
	}
	CHECK(fi_getname(node->pep ? &node->pep->fid : &node->ep->fid, node->address.name,
			 &name_len));
	add_buffer(node, caps, size);
	return NULL;
}

void node_close(struct node *node)
{
	CHECK(fi_close(&node->ep->fid));
	if (node->rx != node->ep)
		CHECK(fi_close(&node->rx->fid));
	if (node->pep)
		CHECK(fi_close(&node->pep->fid));
	if (node->mr)
		CHECK(fi_close(&node->mr->fid));
	CHECK(fi_close(&node->cq->fid));
	CHECK(fi_close(node->eq ? &node->eq->fid : &node->av->fid));
	CHECK(fi_close(&node->domain->fid));
	CHECK(fi_close(&node->fabric->fid));
	fi_freeinfo(node->info);
	free(node->kept);
	free(node->note);
}

fi_addr_t node_insert(struct node *node, const struct node_address *remote)
{
	struct node_address safe = *remote;
	fi_addr_t address;

	if (node->options.connected)
		quit(OUTCOME_UNSUPPORTED, "left out, as a connected endpoint has only one peer");
	/* Some providers' names are strings. */
	safe.name[sizeof(safe.name) - 1] = '\0';
	if (fi_av_insert(node->av, safe.name, 1, &address, 0, NULL) != 1)
		quit(OUTCOME_FAILED, "fi_av_insert refuses the other process's name");
	return address;
}

const struct fi_zrndv_ops_stats *node_stats(struct node *node)
{
	struct fi_zrndv_ops_stats *stats;

	CHECK(fi_open_ops(&node->ep->fid, FI_ZRNDV_STATS_OPS, 0, (void **)&stats, NULL));
	return stats;
}

uint64_t node_bytes_over(struct node *node, const char *transport)
{
	struct fi_zrndv_path paths[PATHS_MAX];
	size_t count = node_stats(node)->paths(node->ep, paths, PATHS_MAX);
	uint64_t bytes = 0;

	for (size_t i = 0; i < count && i < PATHS_MAX; i++)
		if (!strcmp(paths[i].transport, transport))
			bytes += paths[i].bytes;
	return bytes;
}

static ZRNDV_NOINLINE void report_error(struct node *node, ssize_t result)
{
	/* Later versions of libfabric have a longer entry. */
	struct fi_cq_err_entry entry[2] = { 0 };
	const char *detail;
	char text[256];

	if (result != -FI_EAVAIL || fi_cq_readerr(node->cq, entry, 0) != 1)
		node_check(result, "fi_cq_read");
	detail = fi_cq_strerror(node->cq, entry->prov_errno, entry->err_data, text, sizeof(text));
	quit(OUTCOME_FAILED, "an operation failed: %s (%s)", fi_strerror(entry->err),
	     detail ? detail : "no detail");
}

void node_poll(struct node *node)
{
	struct fi_cq_tagged_entry entries[16];
	ssize_t count = fi_cq_read(node->cq, entries, ZRNDV_COUNT(entries));

	if (count == -FI_EAGAIN) {
		if (node->options.yield)
			sched_yield();
		if (++node->empty % POLLS_PER_LOOK == 0 &&
		    poll(&(struct pollfd){ node->options.control, POLLRDHUP, 0 }, 1, 0) > 0)
			quit(OUTCOME_PEER_LEFT, NULL);
		return;
	}
	if (count < 0)
		report_error(node, count);
	for (ssize_t i = 0; i < count; i++) {
		if (entries[i].op_context == &node->background)
			node->background_done = true;
		else
			node->pending--;
	}
}
