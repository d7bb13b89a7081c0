/* SPDX-License-Identifier: BSD-2-Clause */
#include "api/name.h"

#include "api/declined.h"
#include "base/log.h"

int zrndv_ep_listen(struct zrndv_ep *ep, struct zrndv_place *place, const struct zrndv_wish *wish)
{
	int err = 0;

	/* An address that fi_getinfo gave needs no second look at the interfaces. */
	if (!place->has_source || zrndv_ip_is_wildcard(&place->source.ip))
		err = zrndv_place_settle(place, wish, &ep->params);
	else
		place->iface.ip = place->source.ip;
	if (err)
		return zrndv_refuse(err == -FI_ENODATA ? -FI_EADDRNOTAVAIL : err,
				    "the endpoint's address: no interface fits it");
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
	int err = zrndv_domain_check(ep->domain, "fi_setname");

	if (err)
		return err;
	if (zrndv_name_read(ep->addr_format, addr, len, &place.source))
		return zrndv_refuse(-FI_EINVAL, "fi_setname: the address is not in addr_format");
	zrndv_domain_lock(ep->domain);
	if (ep->enabled)
		err = zrndv_refuse(-FI_EOPBADSTATE, "fi_setname: the endpoint is already enabled");
	else
		err = rename_to(ep, &place);
	zrndv_domain_unlock(ep->domain);
	return err;
}

static int ep_getname(struct fid *fid, void *addr, size_t *len)
{
	struct zrndv_ep *ep = zrndv_ep_of(fid);
	size_t room = addr ? *len : 0;
	int err = zrndv_domain_check(ep->domain, "fi_getname");

	if (err)
		return err;
	zrndv_domain_lock(ep->domain);
	*len = zrndv_name_write(ep->addr_format, &ep->cm.name, addr, room);
	zrndv_domain_unlock(ep->domain);
	if (room >= *len)
		return 0;
	/* With no buffer, the program only asks for the size. */
	return room ? zrndv_refuse(-FI_ETOOSMALL, "fi_getname: the name has %zu bytes", *len) :
		      -FI_ETOOSMALL;
}

struct fi_ops_cm zrndv_name_ops = {
	.size = sizeof(struct fi_ops_cm),
	.setname = ep_setname,
	.getname = ep_getname,
	.getpeer = ZRNDV_DECLINE(fi_getpeer),
	.connect = ZRNDV_DECLINE(fi_connect),
	.listen = ZRNDV_DECLINE(fi_listen),
	.accept = ZRNDV_DECLINE(fi_accept),
	.reject = ZRNDV_DECLINE(fi_reject),
	.shutdown = ZRNDV_DECLINE(fi_shutdown),
	.join = ZRNDV_DECLINE(fi_join),
};
