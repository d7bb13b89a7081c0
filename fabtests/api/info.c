/* SPDX-License-Identifier: BSD-2-Clause */
/* What fi_getinfo offers and refuses, and the settings that it reads. */
#include <netdb.h>
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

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
		FT_TRUE(one->ep_attr->type == FI_EP_RDM || one != info);
		FT_EQ(one->mode | one->domain_attr->mr_mode, 0);
		FT_EQ(one->caps & (FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC),
		      one->ep_attr->type == FI_EP_DGRAM ? FI_MSG | FI_TAGGED :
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
	/* An fi_info that fi_getinfo returned must be accepted as hints. */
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

FT_TEST(info, caps_of_one_context, .on = FT_SELF)
{
	static const struct {
		uint64_t caps, tx, rx, directions;
	} cases[] = {
		{ FI_MSG, FI_MSG | FI_SEND, 0, FI_SEND | FI_RECV },
		{ FI_TAGGED, 0, FI_TAGGED | FI_RECV, FI_SEND | FI_RECV },
		{ FI_RMA, FI_RMA | FI_WRITE, 0, FI_WRITE | REMOTE_ACCESS },
		{ FI_RMA, 0, FI_RMA | FI_REMOTE_READ, FI_READ | FI_WRITE | FI_REMOTE_READ },
		{ FI_MSG | FI_SEND, FI_MSG | FI_SEND, 0, FI_SEND },
		{ FI_MSG | FI_RMA, FI_MSG | FI_RMA | FI_WRITE, FI_MSG,
		  FI_SEND | FI_RECV | FI_WRITE },
	};

	for (size_t i = 0; i < FT_COUNT(cases); i++) {
		struct fi_info *hints = ft_hints();

		ft_case("case %zu", i);
		hints->caps = cases[i].caps;
		hints->tx_attr->caps = cases[i].tx;
		hints->rx_attr->caps = cases[i].rx;
		/* In the second round, the answer is the hints. */
		for (int round = 0; round < 2; round++) {
			FT_OK(ask(round ? fi_dupinfo(info) : hints));
			FT_EQ(info->caps & DIRECTIONS, cases[i].directions);
			FT_EQ((info->tx_attr->caps | info->rx_attr->caps) & DIRECTIONS,
			      cases[i].directions);
			FT_EQ((info->tx_attr->caps | info->rx_attr->caps) & ~info->caps, 0);
		}
	}
}

static struct fi_info *hints_that_name_sending(void)
{
	struct fi_info *hints = ft_hints();

	hints->tx_attr->caps = FI_MSG | FI_TAGGED | FI_SEND;
	return hints;
}

/* The program may use the side that it did not name, or bind no CQ for it. */
FT_TEST(info, other_side_is_optional, .on = FT_SELF)
{
	struct ft_node *node = ft_start(&(struct ft_setup){ .hints = hints_that_name_sending() });
	struct fid_ep *sender;

	USABLE(node);
	FT_OK(fi_endpoint(node->domain, node->info, &sender, NULL));
	FT_OK(fi_ep_bind(sender, &node->av->fid, 0));
	FT_RET(fi_enable(sender), -FI_ENOCQ);
	FT_OK(fi_ep_bind(sender, &node->cq->fid, FI_TRANSMIT));
	FT_OK(fi_enable(sender));
	FT_RET(fi_recv(sender, NULL, 0, NULL, FI_ADDR_UNSPEC, NULL), -FI_ENOCQ);
	FT_OK(fi_close(&sender->fid));
}

FT_TEST(info, local_domain, .on = FT_SELF)
{
	FT_OK(ASK(caps |= FI_LOCAL_COMM));
	FT_EQ(info->domain_attr->caps, FI_LOCAL_COMM);
	FT_OK(ask(fi_dupinfo(info)));
	FT_EQ(info->caps & (FI_LOCAL_COMM | FI_REMOTE_COMM), FI_LOCAL_COMM);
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
	FT_OK(ASK(ep_attr->max_order_raw_size = SIZE_MAX));
	FT_EQ(info->ep_attr->max_order_raw_size, SIZE_MAX);
}

#define REFUSED(assignment) FT_RET(ASK(assignment), -FI_ENODATA)

FT_TEST(info, refused, .on = FT_SELF)
{
	REFUSED(ep_attr->type = FI_EP_DGRAM); /* with RMA */
	REFUSED(ep_attr->type = FI_EP_DGRAM + 99);
	REFUSED(ep_attr->protocol = FI_PROTO_IWARP);
	REFUSED(ep_attr->tx_ctx_cnt = 65);
	REFUSED(ep_attr->rx_ctx_cnt = FI_SHARED_CONTEXT - 1);
	REFUSED(caps |= FI_HMEM);
	REFUSED(caps |= FI_COLLECTIVE);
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
	REFUSED(domain_attr->max_ep_tx_ctx = 65);
	REFUSED(domain_attr->threading = 99);
	REFUSED(domain_attr->name = strdup("no such domain"));
	REFUSED(fabric_attr->name = strdup("no such fabric"));
}

static void expect_handles(const struct ft_node *node)
{
	FT_TRUE(info->fabric_attr->fabric == (node ? node->fabric : NULL));
	FT_TRUE(info->domain_attr->domain == (node ? node->domain : NULL));
}

FT_TEST(info, open_objects_are_returned, .on = FT_SELF)
{
	struct ft_node *first = ft_open(NULL), *second = ft_open(NULL);

	FT_TRUE(!first->info->fabric_attr->fabric && !first->info->domain_attr->domain);
	FT_OK(ask(NULL));
	expect_handles(first);
	/* A domain without locks is of no use to this program. */
	FT_OK(ASK(domain_attr->threading = FI_THREAD_SAFE));
	FT_TRUE(info->fabric_attr->fabric == first->fabric && !info->domain_attr->domain);
	FT_OK(ask(ft_hints()));
	expect_handles(first);

	/* An answer still serves as hints once its objects have closed. */
	ft_close(first);
	FT_OK(ask(fi_dupinfo(info)));
	expect_handles(second);
	ft_close(second);
	FT_OK(ask(fi_dupinfo(info)));
	expect_handles(NULL);
}

FT_TEST(info, open_objects_are_honoured, .on = FT_SELF)
{
	struct ft_setup setup = { .hints = ft_hints() };
	struct ft_node *first = ft_open(NULL), *second = ft_open(NULL), *third;
	struct fi_info *hints;

	FT_OK(ASK(fabric_attr->fabric = second->fabric));
	expect_handles(second);

	/* The answer describes the domain in the hints, whatever would be chosen without it. */
	setup.hints->addr_format = FI_SOCKADDR_IN;
	third = ft_open(&setup);
	unsetenv("FI_ZRNDV_IFACE");
	hints = fi_allocinfo();
	hints->domain_attr->domain = third->domain;
	FT_OK(ask(hints));
	expect_handles(third);
	FT_TRUE(!strcmp(info->domain_attr->name, third->info->domain_attr->name));
	FT_EQ(info->addr_format, FI_SOCKADDR_IN);
	FT_EQ(info->domain_attr->threading, FI_THREAD_DOMAIN);

	for (int conflict = 0; conflict < 4; conflict++) {
		ft_case("conflict %d", conflict);
		hints = ft_hints();
		hints->domain_attr->domain = second->domain;
		if (conflict == 0)
			hints->fabric_attr->fabric = first->fabric;
		else if (conflict == 1)
			hints->addr_format = FI_SOCKADDR_IN;
		else if (conflict == 2)
			hints->domain_attr->threading = FI_THREAD_SAFE;
		else
			hints->domain_attr->name = strdup("another");
		FT_RET(ask(hints), -FI_ENODATA);
	}
	/* As another provider's objects would be. */
	REFUSED(fabric_attr->fabric = ft_zeroed(sizeof(struct fid_fabric)));
	REFUSED(domain_attr->domain = ft_zeroed(sizeof(struct fid_domain)));
}

/* libfabric has read FI_HOOK already, so only zrndv sees it. A zeroed fid stands for a wrapper. */
FT_TEST(info, handles_under_a_hook, .on = FT_SELF)
{
	ft_open(NULL);
	setenv("FI_HOOK", "noop", true);
	FT_OK(ASK(domain_attr->domain = ft_zeroed(sizeof(struct fid_domain))));
	expect_handles(NULL);
}

/* libfabric reads its log level once, before any test starts. */
FT_TEST(info, refusal_is_logged, .on = FT_SELF, .by_name = true)
{
	struct fi_av_attr asynchronous = { .flags = FI_EVENT };
	struct ft_node *node = ft_start(NULL);
	struct fid_av *av;

	FT_CHECK(getenv("FI_LOG_LEVEL"), "this test needs FI_LOG_LEVEL=info");
	REFUSED(tx_attr->inject_size = INJECT_SIZE + 1);
	FT_TRUE(ft_output_count("inject_size"));
	REFUSED(caps |= FI_HMEM);
	FT_TRUE(ft_output_count("FI_HMEM"));

	FT_RET(fi_av_open(node->domain, &asynchronous, &av, NULL), -FI_ENOSYS);
	FT_EQ(ft_output_count("fi_av_open: no asynchronous"), 1);
	FT_RET(fi_av_insert(node->av, ft_zeroed(FT_NAME_MAX), 1, NULL, 0, NULL), 0);
	FT_EQ(ft_output_count("fi_av_insert: address 0"), 1);
	FT_RET(fi_av_remove(node->av, &(fi_addr_t){ 77 }, 1, 0), -FI_EINVAL);
	FT_EQ(ft_output_count("fi_av_remove: the AV has no entry 77"), 1);
	FT_RET(fi_setname(&node->ep->fid, node->name[0].bytes, node->name[0].len), -FI_EOPBADSTATE);
	FT_EQ(ft_output_count("fi_setname: the endpoint is already enabled"), 1);
	FT_RET(fi_close(&node->fabric->fid), -FI_EBUSY);
	FT_EQ(ft_output_count("fi_close: the fabric"), 1);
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

/* Before API 1.5, mr_mode is an enum, and two structures end early. */
FT_TEST(info, api_1_4, .on = FT_SELF)
{
	enum { MR_SCALABLE = 2 };
	const size_t entry_size = offsetof(struct fi_cq_err_entry, err_data_size);
	struct fi_cq_err_entry *entry = ft_alloc(sizeof(*entry));
	struct fi_cq_attr cq_attr = { 0 };
	struct iovec iov = { ft_alloc(1), 1 };
	struct fi_mr_attr mr_attr = { .mr_iov = &iov, .iov_count = 1, .auth_key_size = SIZE_MAX };
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_av *av;
	struct fid_cq *cq;
	struct fid_ep *ep;
	struct fid_mr *mr;

	FT_OK(fi_getinfo(FI_VERSION(1, 4), NULL, NULL, 0, NULL, &info));
	FT_EQ(info->domain_attr->mr_mode, MR_SCALABLE);
	FT_OK(fi_fabric(info->fabric_attr, &fabric, NULL));
	FT_OK(fi_domain(fabric, info, &domain, NULL));
	FT_OK(fi_mr_regattr(domain, &mr_attr, 0, &mr));
	FT_OK(fi_av_open(domain, &(struct fi_av_attr){ 0 }, &av, NULL));
	FT_OK(fi_cq_open(domain, &cq_attr, &cq, NULL));
	FT_OK(fi_endpoint(domain, info, &ep, NULL));
	FT_OK(fi_ep_bind(ep, &av->fid, 0));
	FT_OK(fi_ep_bind(ep, &cq->fid, FI_TRANSMIT | FI_RECV));
	FT_OK(fi_enable(ep));
	FT_OK(fi_recv(ep, NULL, 0, NULL, FI_ADDR_UNSPEC, entry));
	FT_OK(fi_cancel(&ep->fid, entry));
	FT_RET(fi_cq_readerr(cq, entry, 0), 1);
	FT_EQ(entry->err, FI_ECANCELED);
	ft_verify_blank((char *)entry + entry_size, sizeof(*entry) - entry_size);

	struct fid *opened[] = {
		&ep->fid, &cq->fid, &av->fid, &mr->fid, &domain->fid, &fabric->fid
	};

	for (size_t i = 0; i < FT_COUNT(opened); i++)
		FT_OK(fi_close(opened[i]));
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

/* Node and service take the place of one address in the hints, whatever that holds. */
FT_TEST(info, ignored_addresses, .on = FT_SELF)
{
	struct fi_info *hints = ft_hints();

	hints->addr_format = FI_SOCKADDR_IN;
	hints->src_addr = strdup("junk");
	hints->src_addrlen = sizeof("junk");
	FT_RET(fi_getinfo(FT_API, ft_host(0), "4711", 0, hints, &info), -FI_ENODATA);
	FT_OK(fi_getinfo(FT_API, ft_host(0), "4711", FI_SOURCE, hints, &info));
	FT_EQ(service_port(info->src_addr), 4711);
	fi_freeinfo(info);

	hints->dest_addr = hints->src_addr;
	hints->dest_addrlen = hints->src_addrlen;
	hints->src_addr = NULL;
	FT_RET(fi_getinfo(FT_API, ft_host(0), "4711", FI_SOURCE, hints, &info), -FI_ENODATA);
	FT_OK(fi_getinfo(FT_API, ft_host(0), "4711", 0, hints, &info));
	FT_EQ(service_port(info->dest_addr), 4711);
	fi_freeinfo(hints);
}

FT_TEST(info, address_strings, .on = FT_SELF)
{
	static const struct {
		const char *node, *service, *ip; /* `ip` is NULL if the string is refused */
		int port;
	} cases[] = {
		{ "fi_sockaddr_in://192.0.2.1:4711", NULL, "192.0.2.1", 4711 },
		{ "FI_SOCKADDR://192.0.2.1:4711?qos=3", NULL, "192.0.2.1", 4711 },
		{ "fi_sockaddr_ip://[2001:db8::1]:4711/field", NULL, "2001:db8::1", 4711 },
		{ "fi_sockaddr_in6://[2001:db8::1]", NULL, "2001:db8::1", 0 },
		{ "fi_sockaddr_in://192.0.2.1", "4711", "192.0.2.1", 4711 },
		{ "fi_sockaddr_in://:4711", NULL, "127.0.0.1", 4711 },
		{ "zrndv://192.0.2.1:4711", NULL, "192.0.2.1", 4711 },
		{ .node = "fi_sockaddr_in://192.0.2.1:4711", .service = "4712" },
		{ .node = "fi_sockaddr_in://192.0.2.1:70000" },
		{ .node = "fi_sockaddr_in://[2001:db8::1]:4711" },
		{ .node = "fi_sockaddr_in6://[2001:db8::1:4711" },
		{ .node = "fi_sockaddr_in6://[2001:db8::1]4711" },
		{ .node = "fi_sockaddr_ib://192.0.2.1:4711" },
		{ .node = "fi_sockaddr_in://" },
		{ .node = "://" },
	};
	struct fi_info *hints = ft_hints();
	char ip[NI_MAXHOST];

	hints->addr_format = FI_SOCKADDR;
	for (size_t i = 0; i < FT_COUNT(cases); i++) {
		ft_case("%s", cases[i].node);
		fi_freeinfo(info);
		FT_RET(fi_getinfo(FT_API, cases[i].node, cases[i].service, FI_NUMERICHOST, hints,
				  &info),
		       cases[i].ip ? 0 : -FI_ENODATA);
		if (!cases[i].ip)
			continue;
		FT_OK(getnameinfo(info->dest_addr, info->dest_addrlen, ip, sizeof(ip), NULL, 0,
				  NI_NUMERICHOST));
		FT_CHECK(!strcmp(ip, cases[i].ip), "the address is %s", ip);
		FT_EQ(service_port(info->dest_addr), cases[i].port);
	}
	hints->addr_format = FI_SOCKADDR_IN;
	FT_RET(fi_getinfo(FT_API, "fi_sockaddr_in6://[::1]:4711", NULL, 0, hints, &info),
	       -FI_ENODATA);
	fi_freeinfo(hints);
}

/* Netlink needs a descriptor, and so does getaddrinfo for a host's name. */
FT_TEST(info, at_the_soft_descriptor_limit, .on = FT_SELF)
{
	static const char *const nodes[] = { NULL, "localhost" };
	struct rlimit limit;

	unsetenv("FI_ZRNDV_IFACE");
	FT_SYS(getrlimit(RLIMIT_NOFILE, &limit));
	for (size_t i = 0; i < FT_COUNT(nodes); i++) {
		ft_case("case %zu", i);
		FT_OK(fi_getinfo(FT_API, nodes[i], NULL, 0, NULL, &info));
		fi_freeinfo(info);
		FT_SYS(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 0, limit.rlim_max }));
		FT_OK(fi_getinfo(FT_API, nodes[i], NULL, 0, NULL, &info));
		fi_freeinfo(info);
	}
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
