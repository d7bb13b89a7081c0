/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The message rate of several threads. Thread i of rank 0 sends windows of short messages to thread
 * i of rank 1, on the contexts of one scalable endpoint. With a provider that has none, each thread
 * has an endpoint and a domain of its own.
 */
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <rdma/fi_cm.h>

#include "common/quit.h"
#include "perf/test.h"

#define CHECK(call) node_check(call, #call)

enum { TAG_DATA = 20, TAG_ACK, RX_CTX_BITS = 8, WINDOW_BYTES = NODE_WINDOW * sizeof(uint64_t) };

struct stream {
	_Alignas(2 * ZRNDV_LINE) struct node node; /* its `ep` and `rx` may be two contexts */
	pthread_t thread;
	int cpu; /* -1 if there are too few for each thread to have one */
	bool sends;
	uint64_t windows, number; /* to go in this batch; and of the next message */
};

struct team {
	struct node
		scalable; /* only its libfabric objects are used; all are NULL if there is none */
	struct stream *stream;
	size_t count;
};

static void send_window(struct stream *stream)
{
	struct node *node = &stream->node;

	node_receive(node, node->note + 1, sizeof(uint64_t), TAG_ACK);
	for (int i = 0; i < NODE_WINDOW; i++, stream->number++)
		node_send(node, &stream->number, sizeof(uint64_t), TAG_DATA);
	node_wait(node);
}

static void receive_window(struct stream *stream)
{
	struct node *node = &stream->node;
	uint64_t *slot = (uint64_t *)(void *)node->data;
	void *context;

	for (int i = 0; i < NODE_WINDOW; i++)
		node_receive(node, &slot[i], sizeof(*slot), TAG_DATA);
	node_wait(node);
	for (int i = 0; i < NODE_WINDOW; i++)
		if (slot[i] != stream->number++)
			quit(OUTCOME_FAILED, "wrong data in a short message");
	/* Not injected: the thread must keep polling until this has left. */
	context = node_context(node);
	NODE_POST(node, fi_tsend(node->ep, node->note, sizeof(uint64_t), node->desc, node->peer,
				 TAG_ACK, context));
}

static void *run_stream(void *arg)
{
	struct stream *stream = arg;
	cpu_set_t own;

	if (stream->cpu >= 0) {
		CPU_ZERO(&own);
		CPU_SET(stream->cpu, &own);
		sched_setaffinity(0, sizeof(own), &own);
	}
	for (uint64_t i = 0; i < stream->windows; i++)
		(stream->sends ? send_window : receive_window)(stream);
	node_wait(&stream->node);
	return NULL;
}

static void run_batch(struct rank *rank, void *state, uint64_t windows)
{
	struct team *team = state;

	for (size_t i = 0; i < team->count; i++) {
		team->stream[i].windows = windows;
		if (pthread_create(&team->stream[i].thread, NULL, run_stream, &team->stream[i]))
			quit(OUTCOME_FAILED, "cannot start a thread");
	}
	for (size_t i = 0; i < team->count; i++)
		pthread_join(team->stream[i].thread, NULL);
}

/* False if the provider has no scalable endpoint with so many contexts. */
static bool open_scalable(struct node *node, const struct node *plain, size_t count)
{
	struct fi_av_attr av_attr = { .type = FI_AV_TABLE, .rx_ctx_bits = RX_CTX_BITS };
	struct fi_info *hints = fi_allocinfo();
	size_t name_len = sizeof(node->address.name);
	int err;

	if (!hints || !(hints->fabric_attr->prov_name = strdup(plain->options.provider)) ||
	    !(hints->domain_attr->name = strdup(plain->info->domain_attr->name)))
		quit(OUTCOME_FAILED, "out of memory");
	hints->caps = FI_TAGGED | FI_NAMED_RX_CTX |
		      (plain->options.remote ? FI_REMOTE_COMM : FI_LOCAL_COMM);
	hints->mode = FI_CONTEXT | FI_CONTEXT2;
	hints->ep_attr->type = FI_EP_RDM;
	hints->ep_attr->tx_ctx_cnt = hints->ep_attr->rx_ctx_cnt = count;
	hints->tx_attr->msg_order = hints->rx_attr->msg_order = FI_ORDER_SAS;
	hints->domain_attr->threading = FI_THREAD_COMPLETION;
	err = fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, hints, &node->info);
	fi_freeinfo(hints);
	if (err == -FI_ENODATA)
		return false;
	node_check(err, "fi_getinfo");
	CHECK(fi_fabric(node->info->fabric_attr, &node->fabric, NULL));
	CHECK(fi_domain(node->fabric, node->info, &node->domain, NULL));
	CHECK(fi_av_open(node->domain, &av_attr, &node->av, NULL));
	CHECK(fi_scalable_ep(node->domain, node->info, &node->ep, NULL));
	CHECK(fi_scalable_ep_bind(node->ep, &node->av->fid, 0));
	CHECK(fi_enable(node->ep));
	CHECK(fi_getname(&node->ep->fid, node->address.name, &name_len));
	return true;
}

static void open_contexts(struct stream *stream, struct node *scalable, int index)
{
	struct fi_cq_attr cq_attr = { .format = FI_CQ_FORMAT_TAGGED, .size = 1024 };
	struct node *node = &stream->node;

	node->note = aligned_alloc(WINDOW_BYTES, (size_t)2 * WINDOW_BYTES);
	if (!node->note)
		quit(OUTCOME_FAILED, "out of memory");
	node->data = (char *)memset(node->note, 0, WINDOW_BYTES) + WINDOW_BYTES;
	node->inject = scalable->info->tx_attr->inject_size;
	node->peer = fi_rx_addr(scalable->peer, index, RX_CTX_BITS);
	CHECK(fi_cq_open(scalable->domain, &cq_attr, &node->cq, NULL));
	CHECK(fi_tx_context(scalable->ep, index, NULL, &node->ep, NULL));
	CHECK(fi_rx_context(scalable->ep, index, NULL, &node->rx, NULL));
	CHECK(fi_ep_bind(node->ep, &node->cq->fid, FI_TRANSMIT));
	CHECK(fi_ep_bind(node->rx, &node->cq->fid, FI_RECV));
	CHECK(fi_enable(node->rx));
	CHECK(fi_enable(node->ep));
}

static void introduce(struct rank *rank, struct node *node)
{
	rank_tell(rank, &node->address, sizeof(node->address));
	rank_hear(rank, NULL, &node->peer_address, sizeof(node->peer_address));
	node->peer = node_insert(node, &node->peer_address);
}

static void open_endpoint(struct stream *stream, struct rank *rank)
{
	const char *lack = node_open(&stream->node, &rank->options, 0, WINDOW_BYTES);

	if (lack)
		quit(OUTCOME_FAILED, "a thread's endpoint lacks %s", lack);
	introduce(rank, &stream->node);
}

/*
 * The first thread stays on the rank's own CPU. The others take the last CPUs that zrndv_perf
 * itself may run on, the two ranks of one host by turns.
 */
static int cpu_for(const struct rank *rank, size_t index, size_t count)
{
	size_t ranks = rank->options.remote ? 1 : 2;
	size_t skip = (index - 1) * ranks + (size_t)rank->id % ranks;
	cpu_set_t allowed;

	if (sched_getaffinity(getppid(), sizeof(allowed), &allowed) ||
	    (size_t)CPU_COUNT(&allowed) < ranks * count)
		return -1;
	for (int cpu = CPU_SETSIZE - 1; index && cpu >= 0; cpu--)
		if (CPU_ISSET(cpu, &allowed) && !skip--)
			return cpu;
	return sched_getcpu();
}

static void close_team(struct team *team)
{
	struct node *scalable = &team->scalable;

	for (size_t i = 0; i < team->count; i++) {
		struct stream *stream = &team->stream[i];

		if (!scalable->ep) {
			node_close(&stream->node);
			continue;
		}
		CHECK(fi_close(&stream->node.rx->fid));
		CHECK(fi_close(&stream->node.ep->fid));
		CHECK(fi_close(&stream->node.cq->fid));
		free(stream->node.note);
	}
	free(team->stream);
	if (!scalable->ep)
		return;
	CHECK(fi_close(&scalable->ep->fid));
	CHECK(fi_close(&scalable->av->fid));
	CHECK(fi_close(&scalable->domain->fid));
	CHECK(fi_close(&scalable->fabric->fid));
	fi_freeinfo(scalable->info);
}

double run_threads(struct rank *rank)
{
	struct team team = { .count = rank->n };
	double each;

	rank_open(rank, 0, 0);
	if (rank->options.connected || rank->node.inject < sizeof(uint64_t))
		rank_unsupported(rank, "an RDM endpoint that injects");
	team.stream = aligned_alloc(_Alignof(struct stream), team.count * sizeof(*team.stream));
	if (!team.stream)
		quit(OUTCOME_FAILED, "out of memory");
	if (open_scalable(&team.scalable, &rank->node, team.count))
		introduce(rank, &team.scalable);
	for (size_t i = 0; i < team.count; i++) {
		struct stream *stream = &team.stream[i];

		*stream = (struct stream){ .node.options = rank->options,
					   .cpu = cpu_for(rank, i, team.count),
					   .sends = !rank->id };
		if (team.scalable.ep)
			open_contexts(stream, &team.scalable, (int)i);
		else
			open_endpoint(stream, rank);
		stream->node.options.yield |= stream->cpu < 0;
	}
	each = rank_time(rank, run_batch, &team);
	close_team(&team);
	return 1e3 * NODE_WINDOW * (double)team.count / each;
}
