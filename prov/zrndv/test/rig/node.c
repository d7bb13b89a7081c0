/* SPDX-License-Identifier: BSD-2-Clause */
/* Opens and closes the rig's endpoints, and reads their completions. See node.h. */
#include "rig/node.h"

#include <arpa/inet.h>
#include <stdio.h>

#include "api/fabric.h"
#include "base/log.h"

FI_EXT_INI;

void provider_load(void)
{
	static bool loaded;

	if (!loaded)
		CHECK(fi_prov_ini(), "the provider does not start");
	loaded = true;
}

static void choose_settings(const struct node_plan *plan)
{
	static const char *const movers[] = { "auto", "get", "put", "coop", "copy" };
	char threshold[16];

	snprintf(threshold, sizeof(threshold), "%d", NODE_THRESHOLD);
	setenv("FI_ZRNDV_RNDV_THRESHOLD", threshold, true);
	setenv("FI_ZRNDV_RNDV", movers[plan->mover], true);
	setenv("FI_ZRNDV_TRANSPORTS", plan->transports, true);
	setenv("FI_ZRNDV_AUTH_KEY", plan->key ? plan->key : "", true);
	setenv("FI_ZRNDV_SINGLE_COPY", "cma", true);
	setenv("FI_ZRNDV_LINGER", "0", true);
}

struct node *node_open(struct node_plan plan)
{
	struct sockaddr_in loopback = { AF_INET, plan.port, { htonl(INADDR_LOOPBACK) }, { 0 } };
	struct zrndv_name name;
	struct fi_info info = {
		.caps = FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_DIRECTED_RECV | FI_MULTI_RECV |
			(plan.reports_source ? FI_SOURCE : 0),
		.src_addr = &name,
		.src_addrlen = sizeof(name),
		.tx_attr = &(struct fi_tx_attr){ .msg_order = plan.orders_rma ? FI_ORDER_WAW : 0 },
		.domain_attr =
			&(struct fi_domain_attr){ .threading = plan.locks ? FI_THREAD_SAFE :
									    FI_THREAD_DOMAIN },
	};
	struct fi_cq_attr cq = { .format = FI_CQ_FORMAT_TAGGED,
				 .wait_obj = plan.sleeps ? FI_WAIT_FD : FI_WAIT_NONE };
	struct node *node = rig_alloc(sizeof(*node));

	provider_load();
	choose_settings(&plan);
	MUST(zrndv_name_read(FI_SOCKADDR_IN, &loopback, sizeof(loopback), &name));
	MUST(zrndv_fabric_open(NULL, &node->fabric, NULL));
	MUST(fi_domain(node->fabric, &info, &node->domain, NULL));
	MUST(fi_av_open(node->domain, &(struct fi_av_attr){ 0 }, &node->av, NULL));
	MUST(fi_cq_open(node->domain, &cq, &node->cq, NULL));
	MUST(fi_endpoint(node->domain, &info, &node->ep, NULL));
	MUST(fi_ep_bind(node->ep, &node->av->fid, 0));
	MUST(fi_ep_bind(node->ep, &node->cq->fid, FI_TRANSMIT | FI_RECV));
	MUST(fi_enable(node->ep));
	node->inner = &zrndv_ep_of(&node->ep->fid)->worker;
	if (plan.tokenless)
		memset(node->inner->cm.name.token, 0, ZRNDV_TOKEN_SIZE);
	return node;
}

void node_close(struct node *node)
{
	if (node->ep)
		MUST(fi_close(&node->ep->fid));
	MUST(fi_close(&node->cq->fid));
	MUST(fi_close(&node->av->fid));
	MUST(fi_close(&node->domain->fid));
	MUST(fi_close(&node->fabric->fid));
	free(node);
}

fi_addr_t node_address(struct node *node, const struct node *other)
{
	const struct zrndv_name *name = &other->inner->cm.name;
	fi_addr_t addr = zrndv_av_find(node->inner->av, name);

	/* A fault may deny it memory for a while. */
	while (addr == FI_ADDR_NOTAVAIL)
		fi_av_insert(node->av, name, 1, &addr, 0, NULL);
	return addr;
}

bool node_read(struct node *node, struct fi_cq_err_entry *entry)
{
	ssize_t got;

	*entry = (struct fi_cq_err_entry){ 0 };
	got = fi_cq_read(node->cq, entry, 1);
	if (got == -FI_EAVAIL)
		got = fi_cq_readerr(node->cq, entry, 0);
	CHECK(got == 1 || got == -FI_EAGAIN, "reading the CQ: %s", fi_strerror((int)-got));
	return got == 1;
}

bool node_may_sleep(struct node *node)
{
	return !fi_trywait(node->fabric, &(struct fid *){ &node->cq->fid }, 1);
}
