/* SPDX-License-Identifier: BSD-2-Clause */
/* fi_av_insertsym, and user IDs. */
#include <netdb.h>
#include <stdio.h>

#include "harness/hook.h"
#include "harness/xfer.h"

static void expect_entry(struct ft_node *node, fi_addr_t addr, const char *expected)
{
	struct ft_name name = { .len = sizeof(name.bytes) };
	char text[80];

	FT_OK(fi_av_lookup(node->av, addr, name.bytes, &name.len));
	fi_av_straddr(node->av, name.bytes, text, &(size_t){ sizeof(text) });
	FT_CHECK(!strcmp(text + strlen("zrndv://"), expected), "%s is not %s", text, expected);
}

/* Nothing is sent to these addresses. */
FT_TEST(av, insertsym_counts_addresses, .on = FT_SELF)
{
	static const char *const expected[] = { "127.0.0.255:5000", "127.0.0.255:5001",
						"127.0.1.0:5000", "127.0.1.0:5001" };
	struct ft_node *node = ft_open(NULL);
	fi_addr_t addrs[4];
	int errors[4];

	FT_RET(fi_av_insertsym(node->av, "127.0.0.255", 2, "5000", 2, addrs, 0, NULL), 4);
	for (size_t i = 0; i < FT_COUNT(expected); i++) {
		FT_EQ(addrs[i], i);
		expect_entry(node, i, expected[i]);
	}
	FT_RET(fi_av_insertsym(node->av, "2001:db8::ffff", 2, "7", 1, addrs, 0, NULL), 2);
	expect_entry(node, addrs[1], "[2001:db8::1:0]:7");
	FT_RET(fi_av_insertsym(node->av, "255.255.255.255", 2, "7", 2, addrs, FI_SYNC_ERR, errors),
	       2);
	FT_TRUE(!errors[1] && errors[2] == FI_EADDRNOTAVAIL && addrs[3] == FI_ADDR_NOTAVAIL);

	FT_RET(fi_av_insertsym(node->av, "127.0.0.1", 0, "7", 1, NULL, 0, NULL), 0);
	FT_RET(fi_av_insertsym(node->av, "127.0.0.1", 1, "65535", 2, NULL, 0, NULL), -FI_EINVAL);
	FT_RET(fi_av_insertsym(node->av, "127.0.0.1", SIZE_MAX, "7", 2, NULL, 0, NULL), -FI_EINVAL);
	FT_RET(fi_av_insertsym(node->av, "localhost", 2, "7", 1, NULL, 0, NULL), -FI_EINVAL);
	FT_RET(fi_av_insertsym(node->av, NULL, 1, "7", 1, NULL, 0, NULL), -FI_EINVAL);
}

/* Knows the hosts n009 and n010, and asks no name server. */
static int resolve_numbered(const char *host, const char *service, const struct addrinfo *hints,
			    struct addrinfo **found)
{
	struct addrinfo numeric = *hints;

	if (host && !(hints->ai_flags & AI_NUMERICHOST) && !strcmp(host, "n009"))
		host = "127.0.0.9";
	else if (host && !(hints->ai_flags & AI_NUMERICHOST) && !strcmp(host, "n010"))
		host = "127.0.7.7";
	numeric.ai_flags |= AI_NUMERICHOST;
	return getaddrinfo(host, service, &numeric, found);
}

FT_TEST(av, insertsym_counts_host_names, .on = FT_SELF)
{
	struct ft_node *node = ft_open(NULL);
	fi_addr_t addrs[3];

	FT_TRUE(ft_hook("getaddrinfo", resolve_numbered));
	FT_RET(fi_av_insertsym(node->av, "n009", 3, "7", 1, addrs, 0, NULL), 2);
	expect_entry(node, addrs[0], "127.0.0.9:7");
	expect_entry(node, addrs[1], "127.0.7.7:7");
	FT_EQ(addrs[2], FI_ADDR_NOTAVAIL);
}

/* The address to send to stays in `addr`, since the harness compares sources with node->peer. */
static void expect_source(struct ft_node *node, fi_addr_t addr, fi_addr_t source)
{
	node->peer[0] = source;
	EACH_CLASS(len) {
		struct xfer *send = SEND(node, .len = len, .addr = &addr);

		DELIVERED(send, RECV(node, .len = len, .addr = &addr));
	}
	ft_barrier();
	ft_expect_path(node, "eager");
}

FT_TEST(av, user_id_of_an_insertion, .on = FT_ANY)
{
	struct ft_node *node = ft_start_with_empty_av(NULL);
	const struct ft_name *peer = &node->name[(ft_rank + 1) % ft_ranks];
	fi_addr_t addr = 0xfeed;

	FT_RET(fi_av_insert(node->av, peer->bytes, 1, NULL, FI_AV_USER_ID, NULL), -FI_EINVAL);
	FT_RET(fi_av_insert(node->av, peer->bytes, 1, &addr, FI_AV_USER_ID, NULL), 1);
	FT_EQ(addr, 0);
	expect_source(node, addr, 0xfeed);
	FT_OK(fi_av_remove(node->av, &addr, 1, 0));
	expect_source(node, ft_insert(node, peer), 0);
}

/* fi_av_set_user_id, which the headers of 1.17 lack. It is the fourth call after fi_av_straddr. */
static int set_user_id(struct fid_av *av, fi_addr_t addr, fi_addr_t id, uint64_t flags)
{
	size_t at = offsetof(struct fi_ops_av, straddr) + 4 * sizeof(void *);
	int (*call)(struct fid_av *, fi_addr_t, fi_addr_t, uint64_t);

	FT_TRUE(av->ops->size > at);
	memcpy(&call, (char *)av->ops + at, sizeof(call));
	return call(av, addr, id, flags);
}

/* Under FI_SOURCE_ERR, a peer that has no ID yet must not pass for one that is not in the AV. */
FT_TEST(av, user_id_set_later, .on = FT_ANY)
{
	struct ft_node *node = ft_open(&(struct ft_setup){ .caps = FI_AV_USER_ID | FI_SOURCE_ERR });
	fi_addr_t addr;

	FT_TRUE(node->info->domain_attr->caps & FI_AV_USER_ID);
	FT_RET(set_user_id(node->av, 0, 1, 0), -FI_EINVAL);
	FT_OK(fi_close(&node->ep->fid));
	FT_OK(fi_close(&node->av->fid));
	FT_OK(fi_av_open(node->domain, &(struct fi_av_attr){ .flags = FI_AV_USER_ID }, &node->av,
			 NULL));
	ft_open_endpoint(node, node->info);
	ft_connect(node);
	addr = node->peer[!ft_rank];
	expect_source(node, addr, FI_ADDR_NOTAVAIL);
	for (fi_addr_t id = 40; id < 42; id++) {
		FT_OK(set_user_id(node->av, addr, id, 0));
		expect_source(node, addr, id);
	}
	FT_RET(set_user_id(node->av, 99, 1, 0), -FI_EINVAL);
	FT_RET(set_user_id(node->av, addr, 1, FI_MORE), -FI_EBADFLAGS);
	FT_RET(fi_av_insert(node->av, node->name[0].bytes, 1, &addr, FI_AV_USER_ID, NULL),
	       -FI_EINVAL);
}
