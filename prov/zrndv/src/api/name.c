/* SPDX-License-Identifier: BSD-2-Clause */
#include "api/name.h"

#include "api/declined.h"

int zrndv_ep_listen(struct zrndv_ep *ep, struct zrndv_place *place, const struct zrndv_wish *wish)
{
	int err = 0;

	/* An address that fi_getinfo gave needs no second look at the interfaces. */
	if (!place->has_source || zrndv_ip_is_wildcard(&place->source.ip))
		err = zrndv_place_settle(place, wish, &ep->params);
	else
		place->iface.ip = place->source.ip;
	if (err)
		return err == -FI_ENODATA ? -FI_EADDRNOTAVAIL : err;
	return zrndv_cm_listen(&ep->cm, &place->source, &place->iface.ip,
			       ep->addr_format == FI_FORMAT_UNSPEC);
}

static int rename_to(struct zrndv_ep *ep, struct zrndv_place *place)
{
	struct zrndv_wish wish = zrndv_wish_of(NULL);
	struct zrndv_name before = ep->cm.name, listened = before;
	int err;

	if (ep->cm.wildcard)
		listened.ip = zrndv_ip_wildcard(zrndv_name_family(&before));
	err = zrndv_ep_listen(ep, place, &wish);
	if (err)
		zrndv_cm_listen(&ep->cm, &listened, &before.ip, false);
	return err;
}

static int ep_setname(struct fid *fid, void *addr, size_t len)
{
	struct zrndv_place place = { .has_source = true };
	struct zrndv_ep *ep = zrndv_ep_of(fid);
	int err = zrndv_name_read(ep->addr_format, addr, len, &place.source);

	zrndv_domain_lock(ep->domain);
	if (!err)
		err = ep->enabled ? -FI_EOPBADSTATE : rename_to(ep, &place);
	zrndv_domain_unlock(ep->domain);
	return err;
}

static int ep_getname(struct fid *fid, void *addr, size_t *len)
{
	struct zrndv_ep *ep = zrndv_ep_of(fid);
	size_t room = addr ? *len : 0;

	*len = zrndv_name_write(ep->addr_format, &ep->cm.name, addr, room);
	return room < *len ? -FI_ETOOSMALL : 0;
}

struct fi_ops_cm zrndv_name_ops = {
	.size = sizeof(struct fi_ops_cm),
	.setname = ep_setname,
	.getname = ep_getname,
	.getpeer = ZRNDV_DECLINED,
	.connect = ZRNDV_DECLINED,
	.listen = ZRNDV_DECLINED,
	.accept = ZRNDV_DECLINED,
	.reject = ZRNDV_DECLINED,
	.shutdown = ZRNDV_DECLINED,
	.join = ZRNDV_DECLINED,
};
