/* SPDX-License-Identifier: BSD-2-Clause */
/* Giving an endpoint its name, and its fi_ops_cm: only fi_getname and fi_setname are offered. */
#include "api/name.h"

#include "api/enosys.h"
#include "base/log.h"
#include "cm/others.h"

int zrndv_ep_listen(struct zrndv_ep *ep, struct zrndv_addresses *addresses,
		    const struct zrndv_hints *hints)
{
	int err = 0;

	if (!zrndv_addresses_take_tclass(hints, &ep->worker.params))
		return -FI_EINVAL;
	/* An address that fi_getinfo gave needs no second look at the interfaces. */
	if (!addresses->has_source || zrndv_ip_is_wildcard(&addresses->source.ip))
		err = zrndv_addresses_choose_source(addresses, hints, &ep->worker.params);
	else
		addresses->iface.ip = addresses->source.ip;
	if (err)
		return zrndv_refuse(err == -FI_ENODATA ? -FI_EADDRNOTAVAIL : err,
				    "the endpoint's address: no interface fits it");
	return zrndv_cm_listen_all(&ep->worker.cm, &addresses->source, &addresses->iface.ip,
				   ep->addr_format == FI_FORMAT_UNSPEC);
}

/* Moves the listener to another address. If that fails, it tries to return to the old one. */
static int rename_to(struct zrndv_ep *ep, struct zrndv_addresses *addresses)
{
	struct zrndv_hints hints = zrndv_hints_of(NULL);
	struct zrndv_name before = ep->worker.cm.name, listened = before;
	int err;

	if (ep->worker.cm.wildcard)
		listened.ip = zrndv_ip_wildcard(zrndv_name_family(&before));
	err = zrndv_ep_listen(ep, addresses, &hints);
	if (err)
		zrndv_cm_listen_all(&ep->worker.cm, &listened, &before.ip, false);
	return err;
}

static int ep_setname(struct fid *fid, void *addr, size_t len)
{
	struct zrndv_addresses addresses = { .has_source = true };
	struct zrndv_ep *ep = zrndv_ep_of(fid);
	int err = zrndv_domain_check(ep->worker.domain, "fi_setname");

	if (err)
		return err;
	if (zrndv_name_read(ep->addr_format, addr, len, &addresses.source))
		return zrndv_refuse(-FI_EINVAL, "fi_setname: the address is not in addr_format");
	zrndv_domain_lock(ep->worker.domain);
	if (zrndv_ep_is_enabled(ep))
		err = zrndv_refuse(-FI_EOPBADSTATE, "fi_setname: the endpoint is already enabled");
	else
		err = rename_to(ep, &addresses);
	zrndv_domain_unlock(ep->worker.domain);
	return err;
}

static int ep_getname(struct fid *fid, void *addr, size_t *len)
{
	struct zrndv_ep *ep = zrndv_ep_of(fid);
	size_t room = addr ? *len : 0;
	int err = zrndv_domain_check(ep->worker.domain, "fi_getname");

	if (err)
		return err;
	zrndv_domain_lock(ep->worker.domain);
	/*
	 * Some programs give a name 32 bytes. Only that very size gets the short form: a program
	 * with a larger buffer may pack its names by the usual size, or by its own.
	 */
	if (ep->addr_format != FI_FORMAT_UNSPEC || room != ZRNDV_SHORT_NAME_SIZE ||
	    !zrndv_name_write_short(&ep->worker.cm.name, addr))
		*len = zrndv_name_write(ep->addr_format, &ep->worker.cm.name, addr, room);
	zrndv_domain_unlock(ep->worker.domain);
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
	.getpeer = ZRNDV_ENOSYS(fi_getpeer),
	.connect = ZRNDV_ENOSYS(fi_connect),
	.listen = ZRNDV_ENOSYS(fi_listen),
	.accept = ZRNDV_ENOSYS(fi_accept),
	.reject = ZRNDV_ENOSYS(fi_reject),
	.shutdown = ZRNDV_ENOSYS(fi_shutdown),
	.join = ZRNDV_ENOSYS(fi_join),
};
