/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A passive endpoint: a TCP listener that reads introductions (cm/introduction.h), and reports each
 * sound one as an FI_CONNREQ. It has no worker, and its progress is that of its EQ. Anybody can
 * connect, so the sockets that it holds are bounded: those that are still silent by count and time,
 * and those that await the program's answer by FI_BACKLOG. Further clients wait in the kernel.
 */
#include "api/passive.h"

#include <sys/epoll.h>
#include <sys/random.h>
#include <unistd.h>

#include "api/addresses.h"
#include "api/connreq.h"
#include "api/enosys.h"
#include "api/eq.h"
#include "api/handles.h"
#include "api/object.h"

enum { BATCH = 64, READING_MAX = 256, BACKLOG_DEFAULT = 256 };
/* How long a socket may take to send its request: normally, and once there are READING_MAX. */
#define REQUEST_TIMEOUT (10 * ZRNDV_SEC)
#define REQUEST_TIMEOUT_CROWDED ZRNDV_SEC
/* How long the listener rests when it may not, or cannot, accept. */
#define PAUSE (10 * ZRNDV_MS)

struct zrndv_passive {
	struct fid_pep fid;
	struct zrndv_fabric *fabric;
	struct zrndv_handle handle;
	struct fi_info *info; /* the pattern for that of each FI_CONNREQ */
	struct zrndv_params params;
	struct zrndv_eq *eq;
	struct zrndv_eq_source source;
	int listener, epoll; /* `epoll` is over the listener and the sockets in `reading` */
	atomic_int backlog;

	/* Once it listens, only its polls use these. */
	TAILQ_HEAD(, zrndv_connreq) reading; /* oldest first */
	size_t reading_count;
	bool accepting; /* the listener is in `epoll` */
};

static struct zrndv_passive *passive_of(struct fid *fid)
{
	return zrndv_container(fid, struct zrndv_passive, fid.fid);
}

static uint32_t format_of(const struct zrndv_passive *pep)
{
	return zrndv_format_plain(pep->info->addr_format);
}

static int check_process(const struct zrndv_passive *pep, const char *call)
{
	return pep->handle.fork_generation == zrndv_fork_generation() ?
		       0 :
		       zrndv_refuse_inherited(call);
}

/* ---- Requests ---- */

static int request_close(struct fid *fid)
{
	zrndv_connreq_reject(zrndv_connreq_take(fid, 0), ZRNDV_REJECT_NONE, NULL, 0);
	return 0;
}

static struct fi_ops request_ops = ZRNDV_CLOSE_ONLY(request_close);

/* A passive endpoint with no auth key leaves that check to fi_accept, whose endpoint may have one.
 */
static enum zrndv_reject_reason check_request(const struct zrndv_passive *pep,
					      const struct zrndv_introduction *req)
{
	struct zrndv_hints hints = zrndv_hints_of(pep->info);
	const void *key = pep->params.auth_key;
	size_t key_len = strlen(pep->params.auth_key);

	if (hints.ep->auth_key && hints.ep->auth_key_size) {
		key = hints.ep->auth_key;
		key_len = hints.ep->auth_key_size;
	} else if (hints.domain->auth_key && hints.domain->auth_key_size) {
		key = hints.domain->auth_key;
		key_len = hints.domain->auth_key_size;
	}
	if (!zrndv_same_secret(req->token, pep->handle.name.token, ZRNDV_TOKEN_SIZE))
		return ZRNDV_REJECT_TOKEN;
	if (key_len && !zrndv_introduction_has_key(req, key, key_len))
		return ZRNDV_REJECT_KEY;
	if (!(req->transports & pep->params.transports &
	      ~zrndv_transport_mask(ZRNDV_REACH_IN_PROCESS)))
		return ZRNDV_REJECT_NO_TRANSPORT;
	return ZRNDV_REJECT_NONE;
}

/* `get` is getsockname or getpeername. The result has no token. */
static bool socket_name(int fd, __typeof__(getsockname) *get, struct zrndv_name *name)
{
	union zrndv_sockaddr addr;
	socklen_t len = sizeof(addr);

	return !get(fd, &addr.any, &len) && !zrndv_name_read(FI_SOCKADDR, &addr, len, name);
}

static bool replace_address(uint32_t format, const struct zrndv_name *name, void **addr,
			    size_t *len)
{
	free(*addr);
	*len = zrndv_name_write(format, name, NULL, 0);
	*addr = malloc(*len);
	return *addr && zrndv_name_write(format, name, *addr, *len);
}

/* NULL if there is no memory, or the client has gone. */
static struct fi_info *describe(const struct zrndv_passive *pep, struct zrndv_connreq *request)
{
	struct fi_info *info = fi_dupinfo(pep->info);
	bool known = socket_name(request->introducer.fd, getsockname, &request->handle.name) &&
		     socket_name(request->introducer.fd, getpeername, &request->client);

	request->client.port = request->introducer.msg.from.port;
	if (!info || !known ||
	    !replace_address(format_of(pep), &request->handle.name, &info->src_addr,
			     &info->src_addrlen) ||
	    !replace_address(format_of(pep), &request->client, &info->dest_addr,
			     &info->dest_addrlen)) {
		fi_freeinfo(info);
		return NULL;
	}
	info->handle = &request->fid;
	if (info->domain_attr)
		zrndv_fill_domain_tail(info->domain_attr);
	return info;
}

static void report(struct zrndv_passive *pep, struct zrndv_connreq *request)
{
	const struct zrndv_introduction *req = &request->introducer.msg;
	struct zrndv_eq_event *event = zrndv_eq_event_new(req->data_len);
	struct fi_info *info = describe(pep, request);

	if (!event || !info || !zrndv_handle_add(&request->handle, &request->fid, &pep->handle)) {
		free(event);
		fi_freeinfo(info);
		zrndv_connreq_reject(request, ZRNDV_REJECT_NO_RESOURCES, NULL, 0);
		return;
	}
	*event = (struct zrndv_eq_event){
		.type = FI_CONNREQ, .fid = &pep->fid.fid, .info = info, .len = req->data_len
	};
	memcpy(event->bytes, req->data, req->data_len);
	zrndv_eq_post(pep->eq, event);
}

/* With `last_chance`, a request that is not whole yet is dropped. */
static void read_request(struct zrndv_passive *pep, struct zrndv_connreq *request, bool last_chance)
{
	struct zrndv_introducer *introducer = &request->introducer;
	int err = zrndv_introduction_read(introducer);
	enum zrndv_reject_reason reason;

	if (err == -FI_EAGAIN && !last_chance)
		return;
	epoll_ctl(pep->epoll, EPOLL_CTL_DEL, introducer->fd, NULL);
	TAILQ_REMOVE(&pep->reading, request, entry);
	pep->reading_count--;
	if (err != -EPROTONOSUPPORT && (err || introducer->msg.prefix.kind != ZRNDV_CONN_REQ)) {
		if (introducer->have)
			zrndv_warn("dropped a connection: it is not from an FI_EP_MSG endpoint");
		zrndv_fd_close(&introducer->fd);
		free(request);
		return;
	}
	reason = err ? ZRNDV_REJECT_VERSION : check_request(pep, &introducer->msg);
	if (reason)
		zrndv_connreq_reject(request, reason, NULL, 0);
	else
		report(pep, request);
}

static int watch(struct zrndv_passive *pep, int fd, struct zrndv_connreq *request)
{
	return epoll_ctl(pep->epoll, EPOLL_CTL_ADD, fd,
			 &(struct epoll_event){ EPOLLIN, { request } }) ?
		       -errno :
		       0;
}

/* -FI_EAGAIN if no client waits. */
static int accept_one(struct zrndv_passive *pep, uint64_t now)
{
	struct zrndv_connreq *request;
	int fd;

	if (pep->reading_count >= READING_MAX ||
	    zrndv_handle_unanswered(&pep->handle) >= (size_t)pep->backlog)
		return -FI_EBUSY;
	fd = ZRNDV_FD_OPEN(accept4(pep->listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC));
	if (fd < 0)
		return fd == -ECONNABORTED || fd == -EINTR ? 0 : fd;
	request = calloc(1, sizeof(*request));
	if (!request || watch(pep, fd, request)) {
		free(request);
		zrndv_fd_close(&fd);
		return -FI_ENOMEM;
	}
	request->fid = (struct fid){ FI_CLASS_CONNREQ, NULL, &request_ops };
	request->introducer.fd = fd;
	request->since = now;
	TAILQ_INSERT_TAIL(&pep->reading, request, entry);
	pep->reading_count++;
	read_request(pep, request, false);
	return 0;
}

/* The listener stays readable while clients wait, so it leaves `epoll` while they have to. */
static void accept_batch(struct zrndv_passive *pep, uint64_t now)
{
	int err = 0;

	for (int i = 0; i < BATCH && !err; i++)
		err = accept_one(pep, now);
	if (err && err != -FI_EAGAIN) {
		if (pep->accepting)
			epoll_ctl(pep->epoll, EPOLL_CTL_DEL, pep->listener, NULL);
		pep->accepting = false;
	} else if (!pep->accepting) {
		pep->accepting = !watch(pep, pep->listener, NULL);
	}
}

static uint64_t oldest_expires(const struct zrndv_passive *pep)
{
	if (TAILQ_EMPTY(&pep->reading))
		return ZRNDV_NEVER;
	return TAILQ_FIRST(&pep->reading)->since +
	       (pep->reading_count < READING_MAX ? REQUEST_TIMEOUT : REQUEST_TIMEOUT_CROWDED);
}

static uint64_t poll_passive(struct zrndv_eq_source *source, uint64_t now)
{
	struct zrndv_passive *pep = zrndv_container(source, struct zrndv_passive, source);
	struct epoll_event events[BATCH];
	int count = epoll_wait(pep->epoll, events, BATCH, 0);

	for (int i = 0; i < count; i++)
		if (events[i].data.ptr)
			read_request(pep, events[i].data.ptr, false);
	accept_batch(pep, now);
	while (now >= oldest_expires(pep)) {
		read_request(pep, TAILQ_FIRST(&pep->reading), true);
		accept_batch(pep, now);
	}
	if (zrndv_eq_source_watch(source, pep->epoll, EPOLLIN) || !pep->accepting)
		return now + PAUSE;
	return oldest_expires(pep);
}

/* ---- The calls ---- */

/* Binds a new socket, in place of any earlier one. The name gets a token as an endpoint's does. */
static int bind_listener(struct zrndv_passive *pep, struct zrndv_addresses *addresses,
			 const struct zrndv_hints *hints)
{
	char text[ZRNDV_NAME_TEXT_MAX];
	union zrndv_sockaddr addr;
	struct zrndv_name name;
	socklen_t len;
	int fd, err = 0;

	addresses->iface.ip = addresses->source.ip;
	if ((!addresses->has_source || zrndv_ip_is_wildcard(&addresses->source.ip)) &&
	    zrndv_addresses_choose_source(addresses, hints, &pep->params))
		return zrndv_refuse(-FI_EADDRNOTAVAIL,
				    "the endpoint's address: no interface fits it");
	len = zrndv_name_sockaddr(&addresses->source, &addr);
	fd = zrndv_socket(addr.any.sa_family);
	if (fd < 0)
		return zrndv_refuse(fd, "cannot open the passive endpoint's socket");
	setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){ 1 }, sizeof(int));
	if (bind(fd, &addr.any, len) || getsockname(fd, &addr.any, &len))
		err = -errno;
	name = zrndv_name_make(&addresses->iface.ip, addr.in.sin_port);
	if (!err && format_of(pep) == FI_FORMAT_UNSPEC && !addresses->source.port &&
	    TEMP_FAILURE_RETRY(getrandom(name.token, sizeof(name.token), 0)) < 0)
		err = -errno;
	if (err) {
		zrndv_fd_close(&fd);
		return zrndv_refuse(err, "cannot listen on %s",
				    zrndv_name_text(&addresses->source, text));
	}
	zrndv_name_set_host(&name);
	zrndv_handle_rename(&pep->handle, &name);
	zrndv_fd_close(&pep->listener);
	pep->listener = fd;
	return 0;
}

static int passive_setname(struct fid *fid, void *addr, size_t len)
{
	struct zrndv_addresses addresses = { .has_source = true };
	struct zrndv_hints hints = zrndv_hints_of(NULL);
	struct zrndv_passive *pep = passive_of(fid);
	int err = check_process(pep, "fi_setname");

	if (err)
		return err;
	if (pep->source.set)
		return zrndv_refuse(-FI_EOPBADSTATE, "fi_setname: the endpoint is listening");
	if (zrndv_name_read(format_of(pep), addr, len, &addresses.source))
		return zrndv_refuse(-FI_EINVAL, "fi_setname: the address is not in addr_format");
	return bind_listener(pep, &addresses, &hints);
}

static int passive_getname(struct fid *fid, void *addr, size_t *len)
{
	struct zrndv_passive *pep = passive_of(fid);

	return zrndv_give_name(format_of(pep), &pep->handle.name, addr, len);
}

static int passive_listen(struct fid_pep *fid)
{
	struct zrndv_passive *pep = passive_of(&fid->fid);
	struct zrndv_hints hints = zrndv_hints_of(pep->info);
	int err = check_process(pep, "fi_listen");

	if (err || pep->source.set)
		return err;
	if (!pep->eq)
		return zrndv_refuse(-FI_ENOEQ, "fi_listen: no EQ is bound");
	/* The kernel cuts the backlog to net.core.somaxconn. */
	err = listen(pep->listener, INT_MAX) ?
		      -errno :
		      zrndv_eq_source_add(&pep->eq->sources, &pep->source, pep->eq->epoll,
					  zrndv_hints_want_cm_thread(&hints));
	return err ? zrndv_refuse(err, "fi_listen: cannot listen") : 0;
}

static int passive_reject(struct fid_pep *fid, fid_t handle, const void *data, size_t len)
{
	struct zrndv_connreq *request;
	int err = check_process(passive_of(&fid->fid), "fi_reject");

	err = err ? err : zrndv_check_private_data("fi_reject", data, len);
	if (err)
		return err;
	request = zrndv_connreq_take(handle, 0);
	if (!request)
		return zrndv_refuse(-FI_EINVAL, "fi_reject: the handle is no unanswered request");
	zrndv_connreq_reject(request, ZRNDV_REJECT_NONE, data, len);
	return 0;
}

static int passive_setopt(struct fid *fid, int level, int name, const void *value, size_t len)
{
	return zrndv_refuse(-FI_ENOPROTOOPT, "a passive endpoint has no option %d of level %d",
			    name, level);
}

static int passive_getopt(struct fid *fid, int level, int name, void *value, size_t *len)
{
	if (level == FI_OPT_ENDPOINT && name == FI_OPT_CM_DATA_SIZE)
		return zrndv_give_private_data_size(value, len);
	return passive_setopt(fid, level, name, NULL, 0);
}

static int passive_bind(struct fid *fid, struct fid *other, uint64_t flags)
{
	struct zrndv_passive *pep = passive_of(fid);
	int err = check_process(pep, "fi_pep_bind");

	return err ? err : zrndv_eq_bind(&pep->eq, other, "fi_pep_bind");
}

static int passive_control(struct fid *fid, int command, void *arg)
{
	if (command != FI_BACKLOG)
		return zrndv_refuse(-FI_ENOSYS, "fi_control: a passive endpoint has no command %d",
				    command);
	if (!arg || *(int *)arg < 0)
		return zrndv_refuse(-FI_EINVAL, "fi_control: FI_BACKLOG takes an int from 0 up");
	passive_of(fid)->backlog = *(int *)arg ? *(int *)arg : 1;
	return 0;
}

static int passive_close(struct fid *fid)
{
	struct zrndv_passive *pep = passive_of(fid);
	struct zrndv_connreq *request;

	if (pep->handle.fork_generation != zrndv_fork_generation())
		return 0;
	zrndv_eq_source_remove(&pep->source);
	if (pep->eq)
		zrndv_eq_forget(pep->eq, fid);
	zrndv_eq_unbind(pep->eq);
	zrndv_fd_close(&pep->listener);
	zrndv_fd_close(&pep->epoll);
	ZRNDV_FOREACH_SAFE(request, &pep->reading, entry)
		zrndv_connreq_reject(request, ZRNDV_REJECT_NONE, NULL, 0);
	zrndv_handle_close(&pep->handle);
	fi_freeinfo(pep->info);
	pep->fabric->users--;
	free(pep);
	return 0;
}

static int not_for_passive(void)
{
	return zrndv_refuse(-FI_ENOSYS, "this call does not apply to a passive endpoint");
}

static struct fi_ops fid_ops = {
	.size = sizeof(struct fi_ops),
	.close = passive_close,
	.bind = passive_bind,
	.control = passive_control,
	.ops_open = ZRNDV_ENOSYS(fi_open_ops),
};

static struct fi_ops_ep ep_ops = {
	.size = sizeof(struct fi_ops_ep),
	.cancel = (void *)not_for_passive,
	.getopt = passive_getopt,
	.setopt = passive_setopt,
	.tx_ctx = (void *)not_for_passive,
	.rx_ctx = (void *)not_for_passive,
	.rx_size_left = ZRNDV_ENOSYS(fi_rx_size_left),
	.tx_size_left = ZRNDV_ENOSYS(fi_tx_size_left),
};

static struct fi_ops_cm cm_ops = {
	.size = sizeof(struct fi_ops_cm),
	.setname = passive_setname,
	.getname = passive_getname,
	.getpeer = ZRNDV_ENOSYS(fi_getpeer),
	.connect = ZRNDV_ENOSYS(fi_connect),
	.listen = passive_listen,
	.accept = ZRNDV_ENOSYS(fi_accept),
	.reject = passive_reject,
	.shutdown = ZRNDV_ENOSYS(fi_shutdown),
	.join = ZRNDV_ENOSYS(fi_join),
};

int zrndv_passive_open(struct fid_fabric *fabric, struct fi_info *info, struct fid_pep **fid,
		       void *context)
{
	struct zrndv_hints hints = zrndv_hints_of(info);
	struct zrndv_addresses addresses;
	struct zrndv_params params;
	struct zrndv_passive *pep;
	int err;

	if (hints.ep->type != FI_EP_MSG || !zrndv_hints_are_met(&hints))
		return zrndv_refuse(-FI_EINVAL, "fi_passive_ep: info is not one for FI_EP_MSG");
	if (zrndv_params_read(&params))
		return zrndv_refuse(-FI_EINVAL, "fi_passive_ep: an FI_ZRNDV_ variable is invalid");
	if (zrndv_addresses_read(&addresses, &hints))
		return zrndv_refuse(-FI_EINVAL, "fi_passive_ep: info holds an invalid address");
	pep = malloc(sizeof(*pep));
	if (!pep)
		return zrndv_refuse(-FI_ENOMEM, "fi_passive_ep: cannot allocate the endpoint");
	*pep = (struct zrndv_passive){
		.fid = { { FI_CLASS_PEP, context, &fid_ops }, &ep_ops, &cm_ops },
		.fabric = zrndv_container(fabric, struct zrndv_fabric, fid),
		.info = fi_dupinfo(info),
		.params = params,
		.source.poll = poll_passive,
		.listener = -1,
		.epoll = ZRNDV_FD_OPEN(epoll_create1(EPOLL_CLOEXEC)),
		.backlog = BACKLOG_DEFAULT,
		.reading = TAILQ_HEAD_INITIALIZER(pep->reading),
	};
	pep->fabric->users++;
	if (!zrndv_handle_add(&pep->handle, &pep->fid.fid, NULL) || !pep->info)
		err = -FI_ENOMEM;
	else
		err = pep->epoll < 0 ? pep->epoll : bind_listener(pep, &addresses, &hints);
	if (err) {
		passive_close(&pep->fid.fid);
		return zrndv_refuse(err, "fi_passive_ep: cannot open the endpoint");
	}
	*fid = &pep->fid;
	return 0;
}
