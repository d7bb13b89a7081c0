/* SPDX-License-Identifier: BSD-2-Clause */
/* Named AVs, which the processes of a host share. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/shm.h>

#include "harness/xfer.h"

/* Another run of this test on the same host must not meet ours. */
static const char *av_name(const char *suffix)
{
	char *name = ft_alloc(64);

	snprintf(name, 64, "test %d %s", ft_pid(0), suffix);
	return name;
}

/* A node whose endpoint uses the named AV. */
static struct ft_node *open_shared(const char *suffix, uint64_t flags)
{
	struct ft_node *node = ft_open(&(struct ft_setup){ .caps = FI_SHARED_AV });
	struct fi_av_attr attr = { .name = av_name(suffix), .flags = flags };

	FT_TRUE(node->info->domain_attr->caps & FI_SHARED_AV);
	FT_OK(fi_close(&node->ep->fid));
	FT_OK(fi_close(&node->av->fid));
	FT_OK(fi_av_open(node->domain, &attr, &node->av, NULL));
	FT_EQ(*(fi_addr_t *)attr.map_addr, 0);
	ft_open_endpoint(node, node->info);
	return node;
}

static int look_up(struct ft_node *node, fi_addr_t addr, struct ft_name *name)
{
	name->len = sizeof(name->bytes);
	return fi_av_lookup(node->av, addr, name->bytes, &name->len);
}

/* Each rank inserts only its own name, after the other has opened the AV. */
FT_TEST(av, named_serves_every_process)
{
	struct ft_node *node = open_shared("", 0), *apart = open_shared("apart", 0);
	struct ft_name own = ft_name_of(node), found;
	fi_addr_t addr;

	ft_barrier();
	addr = ft_insert(node, &own);
	ft_allgather(&addr, sizeof(addr), node->peer);
	FT_EQ(node->peer[0] + node->peer[1], 1);
	USABLE(node);
	FT_RET(look_up(apart, 0, &found), -FI_EINVAL);
	ft_barrier();
	if (ft_is(0))
		FT_OK(fi_av_remove(node->av, &node->peer[1], 1, 0));
	ft_barrier();
	FT_RET(look_up(node, node->peer[1], &found), -FI_EINVAL);
	if (ft_is(1))
		FT_EQ(ft_insert(node, &own), 2);
	ft_barrier();
	node->peer[1] = 2;
	USABLE(node);
}

FT_TEST(av, named_takes_concurrent_insertions, .ranks = 3, .on = FT_SHM)
{
	enum { EACH = 500 };
	struct ft_node *node = open_shared("", 0);
	fi_addr_t *addrs = ft_shared();
	struct ft_name found;
	char service[16];

	ft_barrier();
	snprintf(service, sizeof(service), "%d", 1 + ft_rank * EACH);
	FT_RET(fi_av_insertsym(node->av, "127.0.0.1", 1, service, EACH,
			       addrs + (size_t)ft_rank * EACH, 0, NULL),
	       EACH);
	ft_barrier();
	for (int i = 0; i < ft_ranks * EACH; i++) {
		FT_OK(look_up(node, addrs[i], &found));
		FT_EQ(ft_port(&found), i + 1);
	}
	FT_RET(look_up(node, (fi_addr_t)ft_ranks * EACH, &found), -FI_EINVAL);
}

FT_TEST(av, named_read_only, .ranks = 1, .on = FT_SELF)
{
	struct ft_node *writer = open_shared("", 0), *reader = open_shared("", FI_READ);
	struct ft_name known = ft_name_of(writer), unknown = ft_name_of(reader);
	struct fi_av_attr attr = { .name = av_name("absent"), .flags = FI_READ };
	fi_addr_t addr = ft_insert(writer, &known);
	struct fid_av *av;
	char *name = ft_zeroed(257);
	int err;

	FT_EQ(ft_insert(reader, &known), addr);
	FT_RET(fi_av_insert(reader->av, unknown.bytes, 1, NULL, FI_SYNC_ERR, &err), 0);
	FT_EQ(err, FI_EACCES);
	FT_RET(fi_av_remove(reader->av, &addr, 1, 0), -FI_EACCES);
	FT_RET(fi_av_open(reader->domain, &attr, &av, NULL), -FI_ENOENT);
	attr = (struct fi_av_attr){ .name = memset(name, 'n', 256) };
	FT_RET(fi_av_open(reader->domain, &attr, &av, NULL), -FI_EINVAL);
}

static int segments_made_by(pid_t pid)
{
	struct shm_info totals;
	struct shmid_ds segment;
	int count = 0;

	for (int i = shmctl(0, SHM_INFO, (void *)&totals); i >= 0; i--)
		count += shmctl(i, SHM_STAT, &segment) >= 0 && segment.shm_cpid == pid;
	return count;
}

/* Rank 1 makes the AV, and is killed as it inserts, quite likely with the writers' lock. */
FT_TEST(av, named_outlives_its_maker_and_no_more, .on = FT_SHM)
{
	struct ft_node *node = ft_is(1) ? open_shared("", 0) : NULL;
	struct fi_av_attr attr = { .name = av_name(""), .flags = FI_READ };
	struct ft_name own, found;
	fi_addr_t last;

	ft_barrier_idle();
	node = node ? node : open_shared("", 0);
	own = ft_name_of(node);
	for (int i = 0; ft_is(1); i++) {
		ft_insert(node, &own);
		if (i > 20000)
			ft_sleep(0.001);
	}
	FT_UNTIL(!look_up(node, 100, &found));
	ft_kill(1);
	last = ft_insert(node, &own);
	for (fi_addr_t addr = 0; addr <= last; addr++) {
		FT_OK(look_up(node, addr, &found));
		FT_EQ(ft_port(&found) == ft_port(&own), addr == last);
	}
	FT_EQ(segments_made_by(ft_pid(1)), 1);
	FT_OK(fi_close(&node->ep->fid));
	FT_OK(fi_close(&node->av->fid));
	node->ep = NULL;
	node->av = NULL;
	FT_EQ(segments_made_by(ft_pid(1)), 0);
	FT_RET(fi_av_open(node->domain, &attr, &node->av, NULL), -FI_ENOENT);
}

FT_TEST(av, named_is_gone_with_a_killed_job, .on = FT_SHM)
{
	if (ft_is(1))
		open_shared("", 0);
	ft_barrier_idle();
	FT_EQ(segments_made_by(ft_pid(1)), 1);
	ft_barrier_idle();
	if (ft_is(1))
		ft_kill(1);
	ft_await_gone(1);
	FT_EQ(segments_made_by(ft_pid(1)), 0);
}
