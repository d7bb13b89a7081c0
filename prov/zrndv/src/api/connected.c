/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The calls of a connected endpoint. It is an ordinary endpoint (api/endpoint.c) with no AV, whose
 * worker admits one peer. Its data calls are the ordinary ones. This file adds those of fi_cm(3),
 * and api/connection.c does their work.
 */
#include "api/connected.h"

#include <sys/random.h>
#include <unistd.h>

#include "api/addresses.h"
#include "api/connection.h"
#include "api/endpoint.h"
#include "api/enosys.h"
#include "api/name.h"
#include "cm/listen.h"

static struct zrndv_connection *connection_of(struct fid *fid)
{
	return zrndv_ep_of(fid)->connection;
}

/* Only the peer learns the token, and nobody is admitted before we know the peer's name. */
static int close_to_strangers(struct zrndv_ep *ep)
{
	struct zrndv_cm *cm = &ep->worker.cm;

	if (TEMP_FAILURE_RETRY(getrandom(cm->name.token, sizeof(cm->name.token), 0)) < 0)
		return -errno;
	zrndv_name_set_host(&cm->name);
	zrndv_listen_pause(cm, true);
	return 0;
}

static enum zrndv_connection_state state_of(struct zrndv_ep *ep)
{
	enum zrndv_connection_state state;

	zrndv_lock_acquire(&ep->worker.lock);
	state = ep->connection->state;
	zrndv_lock_release(&ep->worker.lock);
	return state;
}

/* What fi_connect and fi_accept share. Each enables the endpoint, if the program has not. */
static int prepare(struct fid_ep *fid, const char *call, const void *data, size_t len)
{
	struct zrndv_ep *ep = zrndv_ep_of(&fid->fid);
	int err = zrndv_domain_check(ep->worker.domain, call);

	err = err ? err : zrndv_check_private_data(call, data, len);
	if (err)
		return err;
	if (state_of(ep) != ZRNDV_CONNECTION_UNUSED)
		return zrndv_refuse(-FI_EOPBADSTATE, "%s: an endpoint has only one connection",
				    call);
	if (!ep->eq && !ep->worker.domain->eq)
		return zrndv_refuse(-FI_ENOEQ, "%s: no EQ is bound to the endpoint or its domain",
				    call);
	return fi_enable(fid);
}

static int connected_connect(struct fid_ep *fid, const void *addr, const void *data, size_t len)
{
	struct zrndv_ep *ep = zrndv_ep_of(&fid->fid);
	struct zrndv_name to = ep->connection->peer_name;
	int err;

	if (addr &&
	    zrndv_name_read(ep->addr_format, addr, zrndv_name_size(ep->addr_format, addr), &to))
		return zrndv_refuse(-FI_EINVAL, "fi_connect: the address is not in addr_format");
	if (!to.port)
		return zrndv_refuse(-FI_EINVAL,
				    "fi_connect: there is no address, or it has no port");
	if (ep->connection->claim.is_request)
		return zrndv_refuse(-FI_EOPBADSTATE,
				    "fi_connect: the endpoint was opened to accept a request");
	err = prepare(fid, "fi_connect", data, len);
	return err ? err : zrndv_connection_connect(ep->connection, &to, data, len);
}

static int connected_accept(struct fid_ep *fid, const void *data, size_t len)
{
	int err = prepare(fid, "fi_accept", data, len);

	return err ? err : zrndv_connection_accept(connection_of(&fid->fid), data, len);
}

static int connected_shutdown(struct fid_ep *fid, uint64_t flags)
{
	int err = zrndv_domain_check(zrndv_ep_of(&fid->fid)->worker.domain, "fi_shutdown");

	if (!err && flags)
		err = zrndv_refuse(-FI_EBADFLAGS, "fi_shutdown: it takes no flags");
	return err ? err : zrndv_connection_shut_down(connection_of(&fid->fid));
}

static int connected_setname(struct fid *fid, void *addr, size_t len)
{
	int err = zrndv_name_ops.setname(fid, addr, len);

	/* Even a failure may have opened the listeners anew. */
	if (err == -FI_EOPBADSTATE)
		return err;
	return close_to_strangers(zrndv_ep_of(fid)) ? -FI_EIO : err;
}

/* As with sockets, an accepting endpoint goes by the address that its client connected to. */
static int connected_getname(struct fid *fid, void *addr, size_t *len)
{
	struct zrndv_ep *ep = zrndv_ep_of(fid);
	const struct zrndv_handle_claim *claim = &ep->connection->claim;
	const struct zrndv_name *own = claim->is_request ? &claim->name : &ep->worker.cm.name;
	struct zrndv_name name = zrndv_name_make(&own->ip, own->port);

	return zrndv_give_name(ep->addr_format, &name, addr, len);
}

static int connected_getpeer(struct fid_ep *fid, void *addr, size_t *len)
{
	struct zrndv_ep *ep = zrndv_ep_of(&fid->fid);
	int err = zrndv_domain_check(ep->worker.domain, "fi_getpeer");

	if (!err && state_of(ep) == ZRNDV_CONNECTION_UNUSED)
		err = zrndv_refuse(-FI_ENOTCONN, "fi_getpeer: the endpoint has no connection");
	return err ? err : zrndv_give_name(ep->addr_format, &ep->connection->peer_name, addr, len);
}

static int connected_getopt(struct fid *fid, int level, int name, void *value, size_t *len)
{
	if (level == FI_OPT_ENDPOINT && name == FI_OPT_CM_DATA_SIZE)
		return zrndv_give_private_data_size(value, len);
	return connection_of(fid)->plain_ep_ops->getopt(fid, level, name, value, len);
}

static void destroy(struct zrndv_ep *ep)
{
	struct zrndv_connection *connection = ep->connection;

	zrndv_connection_detach(connection);
	zrndv_eps_destroy(&ep, 1);
	zrndv_connection_free(connection);
}

static int connected_close(struct fid *fid)
{
	return zrndv_ep_close(zrndv_ep_of(fid), destroy);
}

static struct fi_ops_cm cm_ops = {
	.size = sizeof(struct fi_ops_cm),
	.setname = connected_setname,
	.getname = connected_getname,
	.getpeer = connected_getpeer,
	.connect = connected_connect,
	.listen = ZRNDV_ENOSYS(fi_listen),
	.accept = connected_accept,
	.reject = ZRNDV_ENOSYS(fi_reject),
	.shutdown = connected_shutdown,
	.join = ZRNDV_ENOSYS(fi_join),
};

static void override_calls(struct zrndv_ep *ep)
{
	struct zrndv_connection *connection = ep->connection;

	connection->plain_ep_ops = ep->fid.ops;
	connection->fid_ops = *ep->fid.fid.ops;
	connection->fid_ops.close = connected_close;
	connection->ep_ops = *ep->fid.ops;
	connection->ep_ops.getopt = connected_getopt;
	ep->fid.fid.ops = &connection->fid_ops;
	ep->fid.ops = &connection->ep_ops;
	ep->fid.cm = &cm_ops;
}

/*
 * An endpoint for a request listens at the address where that arrived, on a port of its own. One
 * whose handle is a passive endpoint takes over that one's name.
 */
static int open_plain(struct fid_domain *domain, const struct fi_info *info,
		      const struct zrndv_handle_claim *claim, struct fid_ep **fid, void *context)
{
	struct zrndv_name source =
		zrndv_name_make(&claim->name.ip, claim->is_request ? 0 : claim->name.port);
	struct fi_info own = *info;
	char addr[ZRNDV_NAME_SIZE];

	if (claim->fid) {
		own.src_addr = addr;
		own.src_addrlen = zrndv_name_write(zrndv_format_plain(info->addr_format), &source,
						   addr, sizeof(addr));
	}
	return zrndv_ep_open(domain, &own, fid, context);
}

int zrndv_connected_open(struct fid_domain *domain, struct fi_info *info, struct fid_ep **fid,
			 void *context)
{
	struct zrndv_handle_claim claim = zrndv_handle_look_up(info->handle);
	struct zrndv_hints hints = zrndv_hints_of(info);
	struct zrndv_addresses addresses;
	struct fid_ep *plain;
	struct zrndv_ep *ep;
	int err = open_plain(domain, info, &claim, &plain, context);

	/* The source address in a request's fi_info is that of the passive endpoint. */
	if (err == -FI_EADDRINUSE && info->handle && !claim.fid)
		return zrndv_refuse(-FI_EINVAL, "fi_endpoint: the handle is no unanswered request");
	if (err)
		return err;
	ep = zrndv_ep_of(&plain->fid);
	ep->connection = close_to_strangers(ep) ? NULL : zrndv_connection_new(ep);
	if (!ep->connection) {
		fi_close(&plain->fid);
		return zrndv_refuse(-FI_ENOMEM, "fi_endpoint: cannot set up the connection");
	}
	zrndv_handle_claim(&claim);
	ep->connection->claim = claim;
	ep->connection->wants_thread = zrndv_hints_want_cm_thread(&hints);
	if (!zrndv_addresses_read(&addresses, &hints) && addresses.has_dest)
		ep->connection->peer_name = addresses.dest;
	/* There is one source, and it has no fi_addr_t. */
	ep->rx.ctx.caps &= ~(ZRNDV_DIRECTED_CAPS | FI_SOURCE);
	ep->rx.ctx.never_inline = false;
	override_calls(ep);
	*fid = plain;
	return 0;
}
