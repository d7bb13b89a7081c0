/* SPDX-License-Identifier: BSD-2-Clause */
/* What fi_getinfo offers and refuses, and the settings that it reads. */
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "harness/xfer.h"

#define PRIMARY (FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_DIRECTED_RECV)
#define DIRECTIONS (FI_SEND | FI_RECV | FI_READ | FI_WRITE | REMOTE_ACCESS)

static struct fi_info *info;

/* Frees the hints, and leaves the answer in `info`. */
static int ask(struct fi_info *hints)
{
	int ret;

	fi_freeinfo(info);
	ret = fi_getinfo(FT_API, NULL, NULL, 0, hints, &info);
	fi_freeinfo(hints);
	return ret;
}

/* Asks with the usual hints, after an assignment to one of their fields. */
#define ASK(assignment) \
	({ \
		struct fi_info *hints_ = ft_hints(); \
		(void)(hints_->assignment); \
		ask(hints_); \
	})

FT_TEST(info, without_hints, .on = FT_SELF)
{
	struct fi_info bare = { 0 };

	FT_OK(fi_getinfo(FT_API, NULL, NULL, 0, &bare, &info));
	FT_OK(ask(fi_allocinfo()));
	FT_OK(ask(NULL));
	for (const struct fi_info *one = info; one; one = one->next) {
		FT_TRUE(!strcmp(one->fabric_attr->prov_name, "zrndv"));
		FT_TRUE(one->fabric_attr->name && one->domain_attr->name);
		FT_EQ(one->ep_attr->type, FI_EP_RDM);
		FT_EQ(one->mode | one->domain_attr->mr_mode, 0);
		FT_EQ(one->caps & (FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC),
		      PRIMARY & ~FI_DIRECTED_RECV);
	}
}

FT_TEST(info, limits, .on = FT_SELF)
{
	FT_OK(ask(ft_hints()));
	FT_EQ(info->tx_attr->inject_size, INJECT_SIZE);
	FT_EQ(info->tx_attr->iov_limit, FT_IOV_MAX);
	FT_EQ(info->tx_attr->rma_iov_limit, FT_IOV_MAX);
	FT_EQ(info->rx_attr->iov_limit, FT_IOV_MAX);
	FT_EQ(info->domain_attr->cq_data_size, 8);
	FT_EQ(info->domain_attr->resource_mgmt, FI_RM_ENABLED);
	FT_EQ(info->domain_attr->data_progress, FI_PROGRESS_MANUAL);
	FT_TRUE(info->ep_attr->max_msg_size > UINT32_MAX);
	FT_TRUE(info->ep_attr->mem_tag_format >> 63);
	FT_TRUE(info->src_addr && info->src_addrlen <= FT_NAME_MAX);
	/* An answer is itself a set of hints that is met. */
	FT_OK(ask(fi_dupinfo(info)));
}

FT_TEST(info, caps, .on = FT_SELF)
{
	static const uint64_t cases[][2] = {
		{ FI_MSG, FI_MSG | FI_SEND | FI_RECV },
		{ FI_TAGGED | FI_SEND, FI_TAGGED | FI_SEND },
		{ FI_TAGGED | FI_DIRECTED_RECV, FI_TAGGED | FI_DIRECTED_RECV | FI_SEND | FI_RECV },
		{ FI_RMA, FI_RMA | FI_READ | FI_WRITE | REMOTE_ACCESS },
		{ FI_ATOMIC | FI_REMOTE_WRITE, FI_ATOMIC | FI_REMOTE_WRITE },
	};

	for (size_t i = 0; i < FT_COUNT(cases); i++) {
		ft_case("case %zu", i);
		FT_OK(ASK(caps = cases[i][0]));
		FT_EQ(info->caps & (PRIMARY | DIRECTIONS | FI_SOURCE_ERR), cases[i][1]);
		FT_EQ((info->tx_attr->caps | info->rx_attr->caps) & ~info->caps, 0);
		FT_EQ(info->tx_attr->caps & (FI_RECV | REMOTE_ACCESS), 0);
		FT_EQ(info->rx_attr->caps & (FI_SEND | FI_READ | FI_WRITE), 0);
	}
}

FT_TEST(info, honoured, .on = FT_SELF)
{
	FT_OK(ASK(mode = FI_CONTEXT | FI_CONTEXT2 | FI_MSG_PREFIX | FI_RX_CQ_DATA));
	FT_EQ(info->mode | info->tx_attr->mode | info->rx_attr->mode, 0);
	FT_OK(ASK(domain_attr->mr_mode = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED |
					 FI_MR_PROV_KEY | FI_MR_ENDPOINT));
	FT_EQ(info->domain_attr->mr_mode, 0);
	for (enum fi_threading level = FI_THREAD_SAFE; level <= FI_THREAD_ENDPOINT; level++) {
		FT_OK(ASK(domain_attr->threading = level));
		FT_EQ(info->domain_attr->threading, level);
	}
	FT_OK(ASK(domain_attr->data_progress = FI_PROGRESS_AUTO));
	FT_EQ(info->domain_attr->data_progress, FI_PROGRESS_AUTO);
	FT_OK(ASK(domain_attr->av_type = FI_AV_MAP));
	FT_EQ(info->domain_attr->av_type, FI_AV_MAP);
	FT_OK(ASK(tx_attr->op_flags = FI_DELIVERY_COMPLETE | FI_COMPLETION));
	FT_EQ(info->tx_attr->op_flags, FI_DELIVERY_COMPLETE | FI_COMPLETION);
	FT_OK(ASK(rx_attr->size = 100000));
	FT_TRUE(info->rx_attr->size >= 100000);
}

#define REFUSED(assignment) FT_RET(ASK(assignment), -FI_ENODATA)

FT_TEST(info, refused, .on = FT_SELF)
{
	REFUSED(ep_attr->type = FI_EP_MSG);
	REFUSED(ep_attr->type = FI_EP_DGRAM);
	REFUSED(ep_attr->protocol = FI_PROTO_IWARP);
	REFUSED(ep_attr->tx_ctx_cnt = 2);
	REFUSED(ep_attr->rx_ctx_cnt = FI_SHARED_CONTEXT);
	REFUSED(caps |= FI_HMEM);
	REFUSED(caps |= FI_TRIGGER);
	REFUSED(caps |= FI_COLLECTIVE);
	REFUSED(caps |= FI_NAMED_RX_CTX);
	REFUSED(caps |= FI_SHARED_AV);
	REFUSED(caps |= FI_MULTICAST);
	REFUSED(caps |= UINT64_C(1) << 48); /* its meaning changed in libfabric 2 */
	REFUSED(addr_format = FI_SOCKADDR_IB);
	REFUSED(tx_attr->inject_size = INJECT_SIZE + 1);
	REFUSED(tx_attr->iov_limit = FT_IOV_MAX + 1);
	REFUSED(tx_attr->rma_iov_limit = FT_IOV_MAX + 1);
	REFUSED(tx_attr->comp_order = FI_ORDER_STRICT);
	REFUSED(tx_attr->op_flags = FI_COMMIT_COMPLETE);
	REFUSED(tx_attr->caps = FI_HMEM);
	REFUSED(rx_attr->iov_limit = FT_IOV_MAX + 1);
	REFUSED(domain_attr->cq_data_size = 9);
	REFUSED(domain_attr->mr_key_size = 9);
	REFUSED(domain_attr->mr_iov_limit = 2);
	REFUSED(domain_attr->max_ep_stx_ctx = 1);
	REFUSED(domain_attr->threading = 99);
	REFUSED(domain_attr->name = strdup("no such domain"));
	REFUSED(fabric_attr->name = strdup("no such fabric"));
}

/* libfabric reads its log level once, before any test starts. */
FT_TEST(info, refusal_is_logged, .on = FT_SELF, .by_name = true)
{
	FT_CHECK(getenv("FI_LOG_LEVEL"), "this test needs FI_LOG_LEVEL=info");
	REFUSED(tx_attr->inject_size = INJECT_SIZE + 1);
	FT_TRUE(ft_output_count("inject_size"));
	REFUSED(caps |= FI_HMEM);
	FT_TRUE(ft_output_count("FI_HMEM"));
}

FT_TEST(info, api_versions, .on = FT_SELF)
{
	/* Intel MPI starts with version 0. */
	const uint32_t versions[] = { 0, FI_VERSION(1, 5), FI_VERSION(1, 9), fi_version() };

	for (size_t i = 0; i < FT_COUNT(versions); i++) {
		fi_freeinfo(info);
		FT_OK(fi_getinfo(versions[i], NULL, NULL, 0, NULL, &info));
		FT_EQ(info->fabric_attr->api_version, versions[i]);
	}
}

static int service_port(const void *addr)
{
	return addr ? ntohs(((const struct sockaddr_in *)addr)->sin_port) : -1;
}

FT_TEST(info, host_and_service, .on = FT_SELF)
{
	struct fi_info *hints = ft_hints();

	hints->addr_format = FI_SOCKADDR_IN;
	FT_OK(fi_getinfo(FT_API, ft_host(0), "4711", FI_SOURCE, hints, &info));
	FT_EQ(service_port(info->src_addr), 4711);
	FT_EQ(service_port(info->dest_addr), -1);
	fi_freeinfo(info);
	FT_OK(fi_getinfo(FT_API, ft_host(0), "4711", FI_NUMERICHOST, hints, &info));
	FT_EQ(service_port(info->dest_addr), 4711);
	FT_TRUE(service_port(info->src_addr) <= 0);
	fi_freeinfo(info);
	FT_RET(fi_getinfo(FT_API, "localhost", "4711", FI_NUMERICHOST, hints, &info), -FI_ENODATA);
	FT_RET(fi_getinfo(FT_API, ft_host(0), "no such service", 0, hints, &info), -FI_ENODATA);
	FT_RET(fi_getinfo(FT_API, ft_host(0), "70000", 0, hints, &info), -FI_ENODATA);
	fi_freeinfo(hints);
}

/* One message names the variable and the value, and all is well once it is put right. */
FT_TEST(info, bad_settings, .on = FT_SELF)
{
	static const char *const cases[][2] = {
		{ "FI_ZRNDV_TRANSPORTS", "self,carrier-pigeon" },
		{ "FI_ZRNDV_RNDV_THRESHOLD", "64 parsecs" },
		{ "FI_ZRNDV_RNDV", "%s%n" },
		{ "FI_ZRNDV_SINGLE_COPY", "cma,xpmem" },
		{ "FI_ZRNDV_STATS", "perhaps" },
		{ "FI_ZRNDV_CONNECT_TIMEOUT", "-1s" },
		{ "FI_ZRNDV_IFACE", "nowhere0" },
	};
	char iface[FT_NAME_MAX];
	struct ft_node *node = ft_start(NULL);

	snprintf(iface, sizeof(iface), "%s", getenv("FI_ZRNDV_IFACE"));
	for (size_t i = 0; i < FT_COUNT(cases); i++) {
		size_t before = ft_output_count(cases[i][0]);

		ft_case("%s=%s", cases[i][0], cases[i][1]);
		setenv(cases[i][0], cases[i][1], true);
		FT_TRUE(ask(ft_hints()) < 0);
		FT_EQ(ft_output_count(cases[i][0]), before + 1);
		FT_EQ(ft_output_count(cases[i][1]), 1);
		USABLE(node);
		unsetenv(cases[i][0]);
		setenv("FI_ZRNDV_IFACE", iface, true);
		FT_OK(ask(ft_hints()));
	}
}

FT_TEST(info, settings_as_typed, .on = FT_SELF)
{
	struct ft_node *node;
	struct xfer *send;

	setenv("FI_ZRNDV_TRANSPORTS", " Self , TCP ", true);
	setenv("FI_ZRNDV_RNDV_THRESHOLD", "8KiB", true);
	setenv("FI_ZRNDV_RNDV", "COPY", true);
	setenv("FI_ZRNDV_SINGLE_COPY", "", true);
	setenv("FI_ZRNDV_STATS", "Yes", true);
	node = ft_start(NULL);
	send = SEND(node, .len = 8192);
	DELIVERED(send, RECV(node, .len = 8192));
	ft_close(node);
	FT_EQ(ft_output_count("zrndv: stats pid="), 1);
	FT_EQ(ft_output_count(" transport=self protocol=copy ops=2 bytes=16384\n"), 1);
}
