/* SPDX-License-Identifier: BSD-2-Clause */
#include "api/av.h"

#include <stdio.h>

#include "api/declined.h"
#include "api/place.h"

static struct zrndv_av *av_of(struct fid_av *fid)
{
	return zrndv_container(fid, struct zrndv_av, fid);
}

/* Reports the outcome for the i-th address of a call, and says if it went in. */
static bool insert_one(struct zrndv_av *av, int err, const struct zrndv_name *name, size_t i,
		       fi_addr_t *addrs, uint64_t flags, void *context)
{
	fi_addr_t addr = FI_ADDR_NOTAVAIL;

	if (!err && !name->port)
		err = -FI_EADDRNOTAVAIL;
	if (!err) {
		zrndv_domain_lock(av->domain);
		err = zrndv_av_add(av, name, &addr);
		zrndv_domain_unlock(av->domain);
	}
	if (addrs)
		addrs[i] = addr;
	if (flags & FI_SYNC_ERR)
		((int *)context)[i] = -err;
	return !err;
}

static int check_insert(size_t count, uint64_t flags, const void *context)
{
	if (flags & ~(FI_MORE | FI_SYNC_ERR))
		return -FI_EBADFLAGS;
	return count > INT_MAX || (flags & FI_SYNC_ERR && !context) ? -FI_EINVAL : 0;
}

static int av_insert(struct fid_av *fid, const void *addr, size_t count, fi_addr_t *addrs,
		     uint64_t flags, void *context)
{
	struct zrndv_av *av = av_of(fid);
	uint32_t format = av->domain->addr_format;
	int err = count && !addr ? -FI_EINVAL : check_insert(count, flags, context);
	const char *next = addr;
	int inserted = 0;

	if (err)
		return err;
	for (size_t i = 0; i < count; i++) {
		size_t size = zrndv_name_size(format, next);
		struct zrndv_name name;

		err = zrndv_name_read(format, next, size, &name);
		inserted += insert_one(av, err, &name, i, addrs, flags, context);
		next += size;
	}
	return inserted;
}

static int av_insertsvc(struct fid_av *fid, const char *node, const char *service, fi_addr_t *addr,
			uint64_t flags, void *context)
{
	struct zrndv_av *av = av_of(fid);
	int err = node && service ? check_insert(1, flags, context) : -FI_EINVAL;
	struct zrndv_name name;

	if (err)
		return err;
	if (zrndv_name_resolve(node, service, zrndv_format_family(av->domain->addr_format), 0,
			       &name))
		err = -FI_EADDRNOTAVAIL;
	return insert_one(av, err, &name, 0, addr, flags, context);
}

static int av_remove(struct fid_av *fid, fi_addr_t *addrs, size_t count, uint64_t flags)
{
	struct zrndv_av *av = av_of(fid);
	int err = 0;

	if (flags)
		return -FI_EBADFLAGS;
	zrndv_domain_lock(av->domain);
	for (size_t i = 0; i < count; i++)
		if (zrndv_av_remove(av, addrs[i]))
			err = -FI_EINVAL;
	zrndv_domain_unlock(av->domain);
	return err;
}

static int av_lookup(struct fid_av *fid, fi_addr_t addr, void *buf, size_t *len)
{
	struct zrndv_av *av = av_of(fid);
	const struct zrndv_name *name;

	zrndv_domain_lock(av->domain);
	name = zrndv_av_name(av, addr);
	if (name)
		*len = zrndv_name_write(av->domain->addr_format, name, buf, *len);
	zrndv_domain_unlock(av->domain);
	return name ? 0 : -FI_EINVAL;
}

static const char *av_straddr(struct fid_av *fid, const void *addr, char *buf, size_t *len)
{
	uint32_t format = av_of(fid)->domain->addr_format;
	char text[ZRNDV_NAME_TEXT_MAX] = "invalid";
	const char *scheme = "zrndv";
	struct zrndv_name name;

	if (!zrndv_name_read(format, addr, SIZE_MAX, &name)) {
		zrndv_name_text(&name, text);
		if (format != FI_FORMAT_UNSPEC)
			scheme = zrndv_name_family(&name) == AF_INET ? "fi_sockaddr_in" :
								       "fi_sockaddr_in6";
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
		return -FI_EBUSY;
	zrndv_domain_put(domain);
	free(av);
	return 0;
}

static struct fi_ops fid_ops = ZRNDV_CLOSE_ONLY(av_close);

static struct fi_ops_av av_ops = {
	.size = offsetof(struct fi_ops_av, av_set),
	.insert = av_insert,
	.insertsvc = av_insertsvc,
	.insertsym = ZRNDV_DECLINED,
	.remove = av_remove,
	.lookup = av_lookup,
	.straddr = av_straddr,
};

struct zrndv_av *zrndv_av_in(const struct zrndv_domain *domain, struct fid *fid)
{
	struct zrndv_av *av = zrndv_container(fid, struct zrndv_av, fid.fid);

	return fid->ops == &fid_ops && av->domain == domain ? av : NULL;
}

int zrndv_av_open(struct fid_domain *domain, struct fi_av_attr *attr, struct fid_av **fid,
		  void *context)
{
	struct zrndv_av *av;
	int err;

	if (!attr || (unsigned int)attr->type > FI_AV_TABLE)
		return -FI_EINVAL;
	if (attr->name || attr->rx_ctx_bits || attr->flags & (FI_EVENT | FI_READ))
		return -FI_ENOSYS;
	if (attr->flags & ~FI_SYMMETRIC)
		return -FI_EBADFLAGS;
	av = calloc(1, sizeof(*av));
	if (!av)
		return -FI_ENOMEM;
	av->fid = (struct fid_av){ { FI_CLASS_AV, context, &fid_ops }, &av_ops };
	av->domain = zrndv_domain_of(domain);
	err = zrndv_domain_hold(av->domain);
	if (err) {
		free(av);
		return err;
	}
	if (attr->type == FI_AV_UNSPEC)
		attr->type = FI_AV_TABLE;
	*fid = &av->fid;
	return 0;
}
