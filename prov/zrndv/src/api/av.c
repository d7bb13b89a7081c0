/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The calls of fi_av(3): checking their arguments, and converting addresses between the domain's
 * addr_format and struct zrndv_name. core/av.c keeps the table.
 */
#include "api/av.h"

#include <ctype.h>
#include <inttypes.h>
#include <netdb.h>
#include <stdio.h>

#include "api/addresses.h"
#include "api/enosys.h"
#include "api/handles.h"
#include "base/log.h"
#include "cm/route.h"

enum { RX_CTX_BITS_MAX = 32 };

static struct zrndv_av *av_of(struct fid_av *fid)
{
	return zrndv_container(fid, struct zrndv_av, fid);
}

/*
 * Refuses a name that can never be reached. That includes a loopback address from another host if
 * our own address is a loopback one too: neither end can then connect, and fi_av_insert is the
 * first call that can tell the user. If ours is routable, the peer may still connect to us.
 */
static int check_name(const struct zrndv_av *av, const struct zrndv_name *name)
{
	char text[ZRNDV_NAME_TEXT_MAX];
	const char *reason = NULL;

	if (!name->port)
		return zrndv_refuse(-FI_EADDRNOTAVAIL, "fi_av_insert: %s has no port",
				    zrndv_name_text(name, text));
	if (av->remote_comm_on_loopback && zrndv_ip_is_loopback(&name->ip))
		reason = zrndv_route_loops_back(name);
	if (!reason)
		return 0;
	/*
	 * The alert leaves out the port, so that it is the same for all such peers and printed
	 * once.
	 */
	zrndv_alert("cannot insert an address: %s", reason);
	return zrndv_refuse(-FI_EHOSTUNREACH, "fi_av_insert: %s: %s", zrndv_name_text(name, text),
			    reason);
}

/* In a read-only AV, an insertion finds the entry that another process has made. */
static int add_name(struct zrndv_av *av, const struct zrndv_name *name, fi_addr_t *addr)
{
	int err;

	if (av->read_only) {
		*addr = zrndv_av_find(av, name);
		return *addr != FI_ADDR_NOTAVAIL ?
			       0 :
			       zrndv_refuse(
				       -FI_EACCES,
				       "fi_av_insert: the AV is read-only, and lacks the address");
	}
	err = zrndv_av_add(av, name, addr);
	return err ? zrndv_refuse(err, "fi_av_insert: the table cannot grow") : 0;
}

/*
 * Inserts the i-th name of a call, unless `err` says that reading it has failed, and stores the
 * outcome in `addrs` and, under FI_SYNC_ERR, in `context`. True if the name was inserted. The
 * caller holds the domain's lock.
 */
static bool insert_one(struct zrndv_av *av, int err, const struct zrndv_name *name, size_t i,
		       fi_addr_t *addrs, uint64_t flags, void *context)
{
	fi_addr_t addr = FI_ADDR_NOTAVAIL;

	if (!err)
		err = check_name(av, name);
	if (!err)
		err = add_name(av, name, &addr);
	if (!err && addrs && flags & FI_AV_USER_ID)
		zrndv_av_set_user_id(av, addr, addrs[i]);
	if (addrs)
		addrs[i] = addr;
	if (flags & FI_SYNC_ERR)
		((int *)context)[i] = -err;
	return !err;
}

static int check_insert(struct zrndv_av *av, size_t count, const fi_addr_t *addrs, uint64_t flags,
			const void *context)
{
	int err = zrndv_domain_check(av->domain, "fi_av_insert");

	if (err)
		return err;
	if (flags & ~(FI_MORE | FI_SYNC_ERR | FI_AV_USER_ID))
		return zrndv_refuse(-FI_EBADFLAGS, "fi_av_insert: flags %#" PRIx64, flags);
	if (flags & FI_AV_USER_ID && av->has_user_ids)
		return zrndv_refuse(
			-FI_EINVAL,
			"fi_av_insert: this AV takes its user IDs from fi_av_set_user_id");
	if (flags & FI_AV_USER_ID && count && !addrs)
		return zrndv_refuse(-FI_EINVAL,
				    "fi_av_insert: FI_AV_USER_ID needs the IDs in fi_addr");
	if (count > INT_MAX)
		return zrndv_refuse(-FI_EINVAL, "fi_av_insert: count is above INT_MAX");
	if (flags & FI_SYNC_ERR && !context)
		return zrndv_refuse(-FI_EINVAL, "fi_av_insert: FI_SYNC_ERR needs a context");
	return 0;
}

static int av_insert(struct fid_av *fid, const void *addr, size_t count, fi_addr_t *addrs,
		     uint64_t flags, void *context)
{
	struct zrndv_av *av = av_of(fid);
	uint32_t format = av->domain->addr_format;
	int err = check_insert(av, count, addrs, flags, context);
	const char *next = addr;
	int inserted = 0;

	if (count && !addr)
		return zrndv_refuse(-FI_EINVAL, "fi_av_insert: addr is NULL");
	if (err)
		return err;
	zrndv_domain_lock(av->domain);
	for (size_t i = 0; i < count; i++) {
		size_t size = zrndv_name_size(format, next);
		struct zrndv_name name;

		err = 0;
		if (zrndv_name_read(format, next, size, &name))
			err = zrndv_refuse(
				-FI_EINVAL,
				"fi_av_insert: address %zu is not in the domain's format", i);
		inserted += insert_one(av, err, &name, i, addrs, flags, context);
		next += size;
	}
	zrndv_domain_unlock(av->domain);
	return inserted;
}

static int av_insertsvc(struct fid_av *fid, const char *node, const char *service, fi_addr_t *addr,
			uint64_t flags, void *context)
{
	struct zrndv_av *av = av_of(fid);
	int err = check_insert(av, 1, addr, flags, context);
	struct zrndv_name name;
	bool inserted;

	if (!node || (!service && !strstr(node, "://")))
		return zrndv_refuse(-FI_EINVAL,
				    "fi_av_insertsvc: it needs a node and a service, or "
				    "a string like fi_sockaddr_in://192.0.2.1:4711");
	if (err)
		return err;
	if (zrndv_name_resolve(node, service, zrndv_format_family(av->domain->addr_format), 0,
			       &name))
		err = zrndv_refuse(-FI_EADDRNOTAVAIL,
				   "fi_av_insertsvc: cannot resolve node '%s', service '%s'", node,
				   service ? service : "");
	zrndv_domain_lock(av->domain);
	inserted = insert_one(av, err, &name, 0, addr, flags, context);
	zrndv_domain_unlock(av->domain);
	return inserted;
}

/* Adds to an IP address as to a number. False if that leaves its family's range. */
static bool advance_ip(struct zrndv_name *name, size_t steps)
{
	size_t first =
		zrndv_name_family(name) == AF_INET ? sizeof(name->ip) - sizeof(in_addr_t) : 0;

	for (size_t i = sizeof(name->ip); i > first; steps >>= CHAR_BIT) {
		steps += name->ip.s6_addr[--i];
		name->ip.s6_addr[i] = (uint8_t)steps;
	}
	return !steps;
}

/* The digits that end a host's name, and number it. Empty if there are none. */
static const char *host_number(const char *node)
{
	const char *digits = node + strlen(node);

	while (digits > node && isdigit((unsigned char)digits[-1]))
		digits--;
	return digits;
}

/* Resolves the node that comes `steps` after `node`: 192.0.2.9 has 192.0.2.10 next, and n09 n10. */
static int resolve_successor(const char *node, size_t steps, const char *service, int family,
			     struct zrndv_name *name)
{
	const char *digits = host_number(node);
	char host[NI_MAXHOST];

	if (!zrndv_name_resolve(node, service, family, AI_NUMERICHOST, name))
		return advance_ip(name, steps) ? 0 : -FI_ENODATA;
	if (!steps)
		return zrndv_name_resolve(node, service, family, 0, name);
	snprintf(host, sizeof(host), "%.*s%0*llu", (int)(digits - node), node, (int)strlen(digits),
		 strtoull(digits, NULL, 10) + steps);
	return zrndv_name_resolve(host, service, family, 0, name);
}

static int av_insertsym(struct fid_av *fid, const char *node, size_t nodes, const char *service,
			size_t services, fi_addr_t *addrs, uint64_t flags, void *context)
{
	struct zrndv_av *av = av_of(fid);
	int family = zrndv_format_family(av->domain->addr_format), inserted = 0, err;
	struct zrndv_name name;
	size_t count;

	if (!node || !service || strlen(node) >= NI_MAXHOST / 2)
		return zrndv_refuse(-FI_EINVAL, "fi_av_insertsym: it needs a node and a service");
	err = check_insert(av, __builtin_mul_overflow(nodes, services, &count) ? SIZE_MAX : count,
			   addrs, flags, context);
	if (err || !count)
		return err;
	if (nodes > 1 && !*host_number(node) &&
	    zrndv_name_resolve(node, NULL, family, AI_NUMERICHOST, &name))
		return zrndv_refuse(-FI_EINVAL, "fi_av_insertsym: node '%s' ends in no number",
				    node);
	if (zrndv_name_resolve(NULL, service, family, 0, &name) ||
	    ntohs(name.port) + services - 1 > UINT16_MAX)
		return zrndv_refuse(-FI_EINVAL,
				    "fi_av_insertsym: there are not %zu ports from service '%s' on",
				    services, service);
	for (size_t n = 0; n < nodes; n++) {
		err = 0;
		if (resolve_successor(node, n, service, family, &name))
			err = zrndv_refuse(-FI_EADDRNOTAVAIL,
					   "fi_av_insertsym: cannot resolve node %zu after '%s'", n,
					   node);
		zrndv_domain_lock(av->domain);
		for (size_t s = 0; s < services; s++) {
			inserted +=
				insert_one(av, err, &name, n * services + s, addrs, flags, context);
			name.port = htons(ntohs(name.port) + 1);
		}
		zrndv_domain_unlock(av->domain);
	}
	return inserted;
}

static int av_set_user_id(struct fid_av *fid, fi_addr_t addr, fi_addr_t user_id, uint64_t flags)
{
	struct zrndv_av *av = av_of(fid);
	int err = zrndv_domain_check(av->domain, "fi_av_set_user_id");
	bool found;

	if (err)
		return err;
	if (flags)
		return zrndv_refuse(-FI_EBADFLAGS, "fi_av_set_user_id: it takes no flags");
	if (!av->has_user_ids)
		return zrndv_refuse(-FI_EINVAL,
				    "fi_av_set_user_id: the AV was opened without FI_AV_USER_ID");
	zrndv_domain_lock(av->domain);
	found = zrndv_av_set_user_id(av, addr, user_id);
	zrndv_domain_unlock(av->domain);
	return found ? 0 :
		       zrndv_refuse(-FI_EINVAL, "fi_av_set_user_id: the AV has no entry %" PRIu64,
				    addr);
}

/* False if there is no such entry. The caller holds the domain's lock. */
static bool remove_one(struct zrndv_av *av, fi_addr_t addr)
{
	struct zrndv_worker *worker;

	if (!zrndv_av_name(av, addr))
		return false;
	TAILQ_FOREACH(worker, &av->domain->workers, entry)
		if (worker->av == av)
			zrndv_vc_forget(worker, addr);
	zrndv_av_remove(av, addr);
	return true;
}

static int av_remove(struct fid_av *fid, fi_addr_t *addrs, size_t count, uint64_t flags)
{
	struct zrndv_av *av = av_of(fid);
	int err = zrndv_domain_check(av->domain, "fi_av_remove");

	if (err)
		return err;
	if (flags)
		return zrndv_refuse(-FI_EBADFLAGS, "fi_av_remove: it takes no flags");
	if (av->read_only)
		return zrndv_refuse(-FI_EACCES, "fi_av_remove: the AV is read-only");
	if (count && !addrs)
		return zrndv_refuse(-FI_EINVAL, "fi_av_remove: fi_addr is NULL");
	zrndv_domain_lock(av->domain);
	for (size_t i = 0; i < count; i++)
		if (!remove_one(av, addrs[i]))
			err = zrndv_refuse(-FI_EINVAL, "fi_av_remove: the AV has no entry %" PRIu64,
					   addrs[i]);
	zrndv_domain_unlock(av->domain);
	return err;
}

static int av_lookup(struct fid_av *fid, fi_addr_t addr, void *buf, size_t *len)
{
	struct zrndv_av *av = av_of(fid);
	int err = zrndv_domain_check(av->domain, "fi_av_lookup");
	const struct zrndv_name *name;

	if (err)
		return err;
	zrndv_domain_lock(av->domain);
	name = zrndv_av_name(av, addr);
	if (name)
		*len = zrndv_name_write(av->domain->addr_format, name, buf, *len);
	zrndv_domain_unlock(av->domain);
	return name ? 0 :
		      zrndv_refuse(-FI_EINVAL, "fi_av_lookup: the AV has no entry %" PRIu64, addr);
}

/* The string can be a node for fi_getinfo and fi_av_insertsvc. It omits the token, a secret. */
static const char *av_straddr(struct fid_av *fid, const void *addr, char *buf, size_t *len)
{
	uint32_t format = av_of(fid)->domain->addr_format;
	char text[ZRNDV_NAME_TEXT_MAX] = "invalid";
	const char *scheme = "zrndv";
	struct zrndv_name name;

	if (!zrndv_name_read(format, addr, SIZE_MAX, &name)) {
		int family = format == FI_SOCKADDR_IN6 ? AF_INET6 : zrndv_name_family(&name);

		zrndv_name_text_as(&name, family, text);
		if (format != FI_FORMAT_UNSPEC)
			scheme = family == AF_INET ? "fi_sockaddr_in" : "fi_sockaddr_in6";
	}
	*len = (size_t)snprintf(buf, buf ? *len : 0, "%s://%s", scheme, text) + 1;
	return buf;
}

static int av_close(struct fid *fid)
{
	struct zrndv_av *av = zrndv_container(fid, struct zrndv_av, fid.fid);
	struct zrndv_domain *domain = av->domain;
	bool busy;

	if (zrndv_domain_is_inherited(domain))
		return 0;
	zrndv_domain_lock(domain);
	busy = av->users;
	if (!busy)
		zrndv_av_clear(av);
	zrndv_domain_unlock(domain);
	if (busy)
		return zrndv_refuse(-FI_EBUSY, "fi_close: an endpoint is still bound to the AV");
	zrndv_domain_put(domain);
	free(av);
	return 0;
}

static struct fi_ops fid_ops = ZRNDV_CLOSE_ONLY(av_close);

static int av_not_offered(void)
{
	return zrndv_refuse(-FI_ENOSYS, "AV sets and auth keys in an AV are not offered");
}

static struct zrndv_ops_av av_ops = {
	.size = sizeof(av_ops),
	.insert = av_insert,
	.insertsvc = av_insertsvc,
	.insertsym = av_insertsym,
	.remove = av_remove,
	.lookup = av_lookup,
	.straddr = av_straddr,
	.av_set = av_not_offered,
	.insert_auth_key = av_not_offered,
	.lookup_auth_key = av_not_offered,
	.set_user_id = av_set_user_id,
};

struct zrndv_av *zrndv_av_in(const struct zrndv_domain *domain, struct fid *fid)
{
	struct zrndv_av *av = zrndv_container(fid, struct zrndv_av, fid.fid);

	return fid->ops == &fid_ops && av->domain == domain ? av : NULL;
}

/*
 * An fi_addr_t is an index, and so the same in every process whatever map_addr is. But programs
 * that were written for the sockets provider read the addresses of a shared AV from an array there.
 */
static int give_map(struct zrndv_av *av, struct fi_av_attr *attr)
{
	size_t count = zrndv_min(zrndv_max(attr->count, zrndv_av_log_length(av->log)),
				 ZRNDV_AV_INSERTIONS_MAX) +
		       1;

	av->map = calloc(count, sizeof(*av->map));
	if (!av->map)
		return -FI_ENOMEM;
	for (size_t i = 0; i < count; i++)
		av->map[i] = i;
	attr->map_addr = av->map;
	return 0;
}

static int open_named(struct zrndv_av *av, struct fi_av_attr *attr)
{
	struct zrndv_av_log *log;
	int err = zrndv_av_log_open(attr->name, !av->read_only, &log);

	if (!err) {
		av->log = log;
		pthread_mutex_init(&av->mutex, NULL);
		err = attr->map_addr ? 0 : give_map(av, attr);
	}
	return err ? zrndv_refuse(err, "fi_av_open: cannot open the AV named '%s'", attr->name) : 0;
}

int zrndv_av_open(struct fid_domain *domain, struct fi_av_attr *attr, struct fid_av **fid,
		  void *context)
{
	struct zrndv_domain_record record;
	struct zrndv_av *av;
	int err;

	if (!attr || (unsigned int)attr->type > FI_AV_TABLE)
		return zrndv_refuse(-FI_EINVAL, "fi_av_open: attr is NULL, or its type is unknown");
	if (attr->flags & FI_EVENT)
		return zrndv_refuse(-FI_ENOSYS, "fi_av_open: no asynchronous AV is offered");
	if (attr->flags & FI_READ && !attr->name)
		return zrndv_refuse(-FI_EINVAL, "fi_av_open: FI_READ needs a name");
	if (attr->name && strlen(attr->name) > ZRNDV_AV_NAME_MAX)
		return zrndv_refuse(-FI_EINVAL, "fi_av_open: a name has at most %d bytes",
				    ZRNDV_AV_NAME_MAX);
	if (attr->rx_ctx_bits < 0 || attr->rx_ctx_bits > RX_CTX_BITS_MAX)
		return zrndv_refuse(-FI_EINVAL, "fi_av_open: rx_ctx_bits must be from 0 to %d",
				    RX_CTX_BITS_MAX);
	if (attr->flags & ~(FI_SYMMETRIC | FI_READ | FI_AV_USER_ID))
		return zrndv_refuse(-FI_EBADFLAGS, "fi_av_open: flags %#" PRIx64, attr->flags);
	av = calloc(1, sizeof(*av));
	if (!av)
		return -FI_ENOMEM;
	av->fid = (struct fid_av){ { FI_CLASS_AV, context, &fid_ops }, (void *)&av_ops };
	av->domain = zrndv_domain_of(domain);
	av->rx_ctx_bits = (unsigned int)attr->rx_ctx_bits;
	av->remote_comm_on_loopback =
		zrndv_fabric_find_domain(domain, &record) && record.remote_comm_on_loopback;
	av->has_user_ids = attr->flags & FI_AV_USER_ID;
	av->read_only = attr->flags & FI_READ;
	err = attr->name ? open_named(av, attr) : 0;
	err = err ? err : zrndv_domain_hold(av->domain);
	if (err) {
		zrndv_av_clear(av);
		free(av);
		return err;
	}
	if (attr->type == FI_AV_UNSPEC)
		attr->type = FI_AV_TABLE;
	*fid = &av->fid;
	return 0;
}
