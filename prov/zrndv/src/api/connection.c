/* SPDX-License-Identifier: BSD-2-Clause */
/* A connection's states: the client's and the server's halves of an introduction, and the end. */
#include "api/connection.h"

#include <sys/epoll.h>
#include <unistd.h>

#include "api/endpoint.h"
#include "cm/accept.h"
#include "cm/inet.h"
#include "cm/listen.h"
#include "proto/ack.h"
#include "proto/connection.h"
#include "proto/progress.h"
#include "proto/send_queue.h"
#include "proto/trigger_start.h"
#include "proto/unexpected.h"

/*
 * The EQ never arms a worker's NICs, since a thread that waits for events would then make the peer
 * pay a system call for each message. So it also polls on a timer: after an eighth of the time for
 * which the worker has had no work, but at least every GAP_MAX.
 */
enum { GAP_DIVISOR = 8 };
#define GAP_MAX (100 * ZRNDV_MS)
/* While the program polls the worker itself, the EQ only looks this often whether it still does. */
#define GAP_ATTENDED (10 * ZRNDV_MS)
/* A server that was started together with its client may not be listening yet. */
#define REDIAL_FOR ZRNDV_SEC
#define REDIAL_GAP_MIN ZRNDV_MS
/*
 * A listener drops a socket that stays silent for a second or more (api/passive.c), and ours does
 * until the program reads its EQ. So a request that left this late is made again, a few times.
 */
#define LATE (500 * ZRNDV_MS)
enum { LATE_REDIALS_MAX = 3 };
/* How many polls ENDING lasts, and how soon a sleeper wakes to make the next. */
enum { ENDING_POLLS = 3 };
#define ENDING_GAP (100 * ZRNDV_US)

static struct zrndv_worker *worker_of(const struct zrndv_connection *connection)
{
	return &connection->ep->worker;
}

static void post(struct zrndv_connection *connection, struct zrndv_eq_event **event, uint32_t type,
		 int err)
{
	if (!connection->eq)
		return;
	(*event)->type = type;
	(*event)->err = err;
	(*event)->fid = &connection->ep->fid.fid;
	zrndv_eq_post(connection->eq, *event);
	*event = NULL;
}

static void report_connected(struct zrndv_connection *connection)
{
	connection->state = ZRNDV_CONNECTION_CONNECTED;
	worker_of(connection)->sole_vc = connection->vc;
	post(connection, &connection->outcome, FI_CONNECTED, 0);
}

/* Nothing can be posted from now on, but for receives of the messages that have arrived. `err` is
 * for the error entry of an attempt that never connected. */
static void end(struct zrndv_connection *connection, int err)
{
	struct zrndv_ep *ep = connection->ep;
	bool was_connected = connection->state >= ZRNDV_CONNECTION_CONNECTED;

	connection->state = ZRNDV_CONNECTION_ENDED;
	ep->worker.on_tick = NULL;
	ep->worker.sole_vc = NULL;
	ep->rx.disconnected = ep->rx.ctx.never_inline = true;
	zrndv_listen_close(&ep->worker.cm);
	zrndv_triggers_cancel_all(&ep->tx.ctx);
	zrndv_receives_fail_all(&ep->rx, -FI_ECANCELED);
	if (was_connected)
		post(connection, &connection->shutdown, FI_SHUTDOWN, 0);
	else
		post(connection, &connection->outcome, 0, err);
}

static void fail_to_connect(struct zrndv_connection *connection, int err, const char *why)
{
	char text[ZRNDV_NAME_TEXT_MAX];

	zrndv_warn("cannot connect to %s: %s%s%s", zrndv_name_text(&connection->peer_name, text),
		   fi_strerror(-err), why ? ": " : "", why ? why : "");
	end(connection, err);
}

/*
 * A peer may send on several connections and then close them all. Where they share a CQ, the errors
 * of one's cancelled receives would come before the others' messages. So the end waits for a few
 * polls.
 */
static void end_after_polls(struct zrndv_worker *worker)
{
	struct zrndv_connection *connection =
		zrndv_container(worker, struct zrndv_ep, worker)->connection;

	if (worker->polls - connection->lost_in_poll >= ENDING_POLLS)
		end(connection, 0);
	else
		zrndv_worker_tick_by(worker, zrndv_now() + ENDING_GAP);
}

static void peer_lost(struct zrndv_peer *peer)
{
	struct zrndv_connection *connection =
		zrndv_container(peer->cm->callbacks, struct zrndv_connection, callbacks);
	struct zrndv_worker *worker = worker_of(connection);

	zrndv_connection_callbacks.lost(peer);
	if (zrndv_vc_of(peer) != connection->vc || connection->state >= ZRNDV_CONNECTION_ENDING)
		return;
	/* The server may have accepted, sent and gone before the EQ looked again. */
	if (connection->state == ZRNDV_CONNECTION_AWAITS_HANDSHAKE &&
	    peer->state == ZRNDV_PEER_CONNECTED)
		report_connected(connection);
	if (connection->state < ZRNDV_CONNECTION_CONNECTED) {
		end(connection, peer->err);
		return;
	}
	connection->state = ZRNDV_CONNECTION_ENDING;
	connection->lost_in_poll = worker->polls;
	worker->sole_vc = NULL;
	worker->on_tick = end_after_polls;
	end_after_polls(worker);
}

static bool tie_to(struct zrndv_connection *connection, const struct zrndv_name *name)
{
	struct zrndv_cm *cm = &worker_of(connection)->cm;
	struct zrndv_peer *peer = zrndv_peer_get(cm, name);

	if (!peer)
		return false;
	connection->vc = zrndv_vc_of(peer);
	zrndv_listen_pause(cm, false);
	return true;
}

/* ---- The client ---- */

/* Leaves from the worker's own address, unless there is no route from that. */
static int dial(struct zrndv_cm *cm, const struct zrndv_name *to)
{
	struct zrndv_peer *listener = zrndv_peer_get(cm, to);
	int fd;

	if (!listener)
		return -FI_ENOMEM;
	fd = zrndv_inet_connect(listener);
	listener->connect.any_source = true;
	if (fd == -ENETUNREACH || fd == -FI_EINVAL)
		fd = zrndv_inet_connect(listener);
	zrndv_peer_put(listener);
	if (fd >= 0)
		zrndv_tune_tcp(fd, cm->env.params->peer_timeout);
	return fd;
}

/* The listener has hung up without a word. False unless that may be because we were late. */
static bool dial_again_if_late(struct zrndv_connection *connection, uint64_t now)
{
	if (!connection->late || connection->introducer.have ||
	    connection->late_redials++ == LATE_REDIALS_MAX)
		return false;
	zrndv_eq_source_watch(&connection->source, -1, 0);
	zrndv_fd_close(&connection->introducer.fd);
	connection->state = ZRNDV_CONNECTION_DIALLING;
	connection->since = now;
	return true;
}

/* A step of DIALLING: dials if there is no socket, and sends the request once that has connected.
 */
static void send_request(struct zrndv_connection *connection, uint64_t now)
{
	struct zrndv_worker *worker = worker_of(connection);
	struct zrndv_introducer *introducer = &connection->introducer;
	uint64_t timeout = worker->params.connect_timeout, waited = now - connection->since;
	int err;

	if (introducer->fd < 0) {
		introducer->fd = dial(&worker->cm, &connection->peer_name);
		connection->dialled_at = now;
	}
	connection->late = now - connection->dialled_at >= LATE;
	err = introducer->fd < 0 ? introducer->fd :
				   zrndv_introduction_send(introducer->fd, &introducer->msg);
	if (err == -FI_ECONNRESET && dial_again_if_late(connection, now))
		return;
	if (!err) {
		connection->state = ZRNDV_CONNECTION_AWAITS_REPLY;
	} else if (err == -FI_ECONNREFUSED && waited < zrndv_min(REDIAL_FOR, timeout)) {
		zrndv_eq_source_watch(&connection->source, -1, 0);
		zrndv_fd_close(&introducer->fd);
	} else if (err != -FI_EAGAIN) {
		fail_to_connect(connection, err, NULL);
	} else if (waited >= timeout) {
		fail_to_connect(connection, -FI_ETIMEDOUT,
				"no answer within FI_ZRNDV_CONNECT_TIMEOUT");
	}
}

static void on_reply(struct zrndv_connection *connection, uint64_t now)
{
	const struct zrndv_introduction *reply = &connection->introducer.msg;
	const struct zrndv_reject_meaning *meaning = zrndv_reject_meaning(reply->prefix.reason);
	struct zrndv_worker *worker = worker_of(connection);

	connection->outcome->len = reply->data_len;
	memcpy(connection->outcome->bytes, reply->data, reply->data_len);
	if (reply->prefix.kind == ZRNDV_CONN_REJECT && !reply->prefix.reason) {
		fail_to_connect(connection, -FI_ECONNREFUSED, "the program has rejected it");
	} else if (reply->prefix.kind != ZRNDV_CONN_ACCEPT) {
		fail_to_connect(connection, meaning->err, meaning->why);
	} else if (!tie_to(connection, &reply->from)) {
		fail_to_connect(connection, -FI_ENOMEM, NULL);
	} else {
		connection->state = ZRNDV_CONNECTION_AWAITS_HANDSHAKE;
		connection->since = now;
		zrndv_eq_source_watch(&connection->source, -1, 0);
		zrndv_cm_adopt_socket(&worker->cm, connection->introducer.fd);
		connection->introducer.fd = -1;
	}
}

/* The server's program may take as long as it likes. Keepalive tells if its host has gone. */
static void read_reply(struct zrndv_connection *connection, uint64_t now)
{
	int err = zrndv_introduction_read(&connection->introducer);

	if (err == -FI_ECONNRESET && dial_again_if_late(connection, now))
		return;
	if (!err)
		on_reply(connection, now);
	else if (err == -EPROTONOSUPPORT)
		fail_to_connect(connection, -FI_ECONNREFUSED,
				zrndv_reject_meaning(ZRNDV_REJECT_VERSION)->why);
	else if (err == -FI_ECONNRESET || err == -EPROTO)
		fail_to_connect(connection, -FI_ECONNREFUSED,
				"the listener has gone, or is no passive endpoint of zrndv");
	else if (err != -FI_EAGAIN)
		fail_to_connect(connection, err, NULL);
}

/* The client has ended in AWAITS_HANDSHAKE. The server is connected, and learns by the hang-up. */
static void hang_up(struct zrndv_connection *connection)
{
	struct zrndv_cm *cm = &worker_of(connection)->cm;

	zrndv_accept_close(cm);
	zrndv_peer_fail(&connection->vc->peer, -FI_ESHUTDOWN, NULL);
	zrndv_cm_turn(cm, zrndv_now());
}

/* ---- The EQ's polls ---- */

static void poll_worker(struct zrndv_connection *connection, uint64_t now)
{
	struct zrndv_worker *worker = worker_of(connection);

	worker->wants_cm_turn = true;
	if (zrndv_progress_once(worker))
		connection->worked_at = now;
	if (worker->sleepers)
		zrndv_wait_rearm(worker);
	if (connection->state != ZRNDV_CONNECTION_AWAITS_HANDSHAKE)
		return;
	if (connection->vc->peer.state == ZRNDV_PEER_CONNECTED) {
		report_connected(connection);
	} else if (now - connection->since >= worker->params.connect_timeout) {
		fail_to_connect(connection, -FI_ETIMEDOUT,
				"it accepted, but no handshake followed");
		hang_up(connection);
	}
}

/* Says what to wait for in this state, and returns when to look again in any case. */
static uint64_t watch(struct zrndv_connection *connection, uint64_t now)
{
	struct zrndv_eq_source *source = &connection->source;
	struct zrndv_cm *cm = &worker_of(connection)->cm;
	int fd = connection->introducer.fd;

	switch (connection->state) {
	case ZRNDV_CONNECTION_UNUSED: /* fi_connect or fi_accept is about to change that */
		return now;
	case ZRNDV_CONNECTION_DIALLING:
		zrndv_eq_source_watch(source, fd, EPOLLOUT);
		return now +
		       zrndv_min(REDIAL_GAP_MIN + (now - connection->since) / GAP_DIVISOR, GAP_MAX);
	case ZRNDV_CONNECTION_AWAITS_REPLY:
		return zrndv_eq_source_watch(source, fd, EPOLLIN) ? now + GAP_MAX : ZRNDV_NEVER;
	case ZRNDV_CONNECTION_ENDING:
		return now + ENDING_GAP;
	case ZRNDV_CONNECTION_ENDED:
		zrndv_eq_source_watch(source, -1, 0);
		zrndv_fd_close(&connection->introducer.fd);
		return ZRNDV_NEVER;
	default:
		zrndv_eq_source_watch(source, cm->epoll, EPOLLIN);
		return zrndv_min(
			cm->timer_at,
			now + zrndv_min((now - connection->worked_at) / GAP_DIVISOR, GAP_MAX));
	}
}

/* Whether others poll the worker, whose polls then post any event. It takes no lock from them. */
static bool is_attended(struct zrndv_connection *connection)
{
	uint64_t before = connection->polls;

	connection->polls = __atomic_load_n(&worker_of(connection)->polls, __ATOMIC_RELAXED);
	return connection->settled && connection->polls != before;
}

static uint64_t poll_connection(struct zrndv_eq_source *source, uint64_t now)
{
	struct zrndv_connection *connection =
		zrndv_container(source, struct zrndv_connection, source);
	struct zrndv_worker *worker = worker_of(connection);
	uint64_t due;

	if (is_attended(connection)) {
		zrndv_eq_source_watch(source, -1, 0);
		connection->worked_at = now;
		return now + GAP_ATTENDED;
	}
	zrndv_lock_acquire(&worker->lock);
	if (connection->state < ZRNDV_CONNECTION_AWAITS_HANDSHAKE)
		connection->worked_at = now;
	if (connection->state == ZRNDV_CONNECTION_DIALLING)
		send_request(connection, now);
	if (connection->state == ZRNDV_CONNECTION_AWAITS_REPLY)
		read_reply(connection, now);
	if (connection->state >= ZRNDV_CONNECTION_AWAITS_HANDSHAKE &&
	    connection->state != ZRNDV_CONNECTION_ENDED)
		poll_worker(connection, now);
	due = watch(connection, now);
	connection->settled = connection->state >= ZRNDV_CONNECTION_CONNECTED;
	connection->polls = worker->polls;
	zrndv_lock_release(&worker->lock);
	return due;
}

/* ---- The calls ---- */

struct zrndv_connection *zrndv_connection_new(struct zrndv_ep *ep)
{
	struct zrndv_connection *connection = malloc(sizeof(*connection));

	if (!connection)
		return NULL;
	*connection =
		(struct zrndv_connection){ .ep = ep,
					   .callbacks = zrndv_connection_callbacks,
					   .outcome = zrndv_eq_event_new(ZRNDV_PRIVATE_DATA_MAX),
					   .shutdown = zrndv_eq_event_new(0),
					   .introducer.fd = -1,
					   .source.poll = poll_connection };
	if (!connection->outcome || !connection->shutdown) {
		zrndv_connection_free(connection);
		return NULL;
	}
	connection->callbacks.lost = peer_lost;
	ep->worker.cm.callbacks = &connection->callbacks;
	ep->worker.cm.pinned = true;
	return connection;
}

void zrndv_connection_detach(struct zrndv_connection *connection)
{
	struct zrndv_eq *eq = connection->eq;

	zrndv_eq_source_remove(&connection->source);
	zrndv_lock_acquire(&worker_of(connection)->lock);
	connection->eq = NULL;
	worker_of(connection)->on_tick = NULL;
	connection->state = ZRNDV_CONNECTION_ENDED;
	zrndv_lock_release(&worker_of(connection)->lock);
	if (eq)
		zrndv_eq_forget(eq, &connection->ep->fid.fid);
}

void zrndv_connection_free(struct zrndv_connection *connection)
{
	zrndv_connreq_reject(zrndv_connreq_take(connection->claim.fid, connection->claim.serial),
			     ZRNDV_REJECT_NONE, NULL, 0);
	zrndv_fd_close(&connection->introducer.fd);
	free(connection->outcome);
	free(connection->shutdown);
	free(connection);
}

static int join_eq(struct zrndv_connection *connection, const char *call)
{
	struct zrndv_ep *ep = connection->ep;
	struct zrndv_eq *eq = connection->eq = ep->eq ? ep->eq : ep->worker.domain->eq;
	int err = zrndv_eq_source_add(&eq->sources, &connection->source, eq->epoll,
				      connection->wants_thread);

	return err ? zrndv_refuse(err, "%s: cannot add the endpoint to its EQ", call) : 0;
}

/* The source's first poll dials. */
int zrndv_connection_connect(struct zrndv_connection *connection, const struct zrndv_name *to,
			     const void *data, size_t len)
{
	struct zrndv_introduction *req = &connection->introducer.msg;
	struct zrndv_worker *worker = worker_of(connection);
	struct zrndv_cm *cm = &worker->cm;
	int err;

	zrndv_lock_acquire(&worker->lock);
	*req = zrndv_introduction_make(ZRNDV_CONN_REQ, data, len);
	req->from = cm->name;
	req->transports = (uint8_t)worker->params.transports;
	req->key_len = (uint16_t)cm->key_len;
	memcpy(req->key, cm->key, cm->key_len);
	memcpy(req->token, to->token, sizeof(req->token));
	connection->peer_name = *to;
	connection->since = zrndv_now();
	connection->state = ZRNDV_CONNECTION_DIALLING;
	zrndv_lock_release(&worker->lock);
	err = join_eq(connection, "fi_connect");
	if (err)
		connection->state = ZRNDV_CONNECTION_UNUSED;
	return err;
}

int zrndv_connection_accept(struct zrndv_connection *connection, const void *data, size_t len)
{
	struct zrndv_introduction reply = zrndv_introduction_make(ZRNDV_CONN_ACCEPT, data, len);
	struct zrndv_worker *worker = worker_of(connection);
	struct zrndv_connreq *request;
	int err;

	request = zrndv_connreq_take(connection->claim.fid, connection->claim.serial);
	if (!request)
		return zrndv_refuse(
			-FI_EOPBADSTATE,
			"fi_accept: the endpoint was not opened for an unanswered request");
	if (!zrndv_introduction_has_key(&request->introducer.msg, worker->cm.key,
					worker->cm.key_len)) {
		zrndv_connreq_reject(request, ZRNDV_REJECT_KEY, NULL, 0);
		return zrndv_refuse(-FI_EACCES, "fi_accept: the client has another auth key");
	}
	err = join_eq(connection, "fi_accept");
	if (err) {
		zrndv_connreq_reject(request, ZRNDV_REJECT_NO_RESOURCES, NULL, 0);
		return err;
	}
	zrndv_lock_acquire(&worker->lock);
	reply.from = worker->cm.name;
	connection->peer_name = request->client;
	err = tie_to(connection, &request->introducer.msg.from) ?
		      zrndv_introduction_send(request->introducer.fd, &reply) :
		      -FI_ENOMEM;
	if (err) {
		zrndv_fd_close(&request->introducer.fd);
		fail_to_connect(connection, err, NULL);
	} else {
		report_connected(connection);
		zrndv_peer_connect_over(&connection->vc->peer, request->introducer.fd);
	}
	if (worker->sleepers)
		zrndv_wait_rearm(worker);
	zrndv_lock_release(&worker->lock);
	free(request);
	return 0;
}

/* Cancels what is under way, as closing does, but reports it, and keeps the messages that are here.
 */
static void disconnect(struct zrndv_connection *connection)
{
	struct zrndv_worker *worker = worker_of(connection);
	struct zrndv_vc *vc = connection->vc;

	worker->sole_vc = NULL;
	zrndv_ack_fail_all(vc, -FI_ECANCELED);
	zrndv_send_queue_keep_injected(vc);
	zrndv_connection_fail_peer_transfers(vc, -FI_ECANCELED);
	zrndv_unexpected_drop_broken(vc);
	worker->closing = true;
	zrndv_ep_linger(connection->ep);
	worker->lost_at_close = false;
	zrndv_peer_fail(&vc->peer, -FI_ESHUTDOWN, NULL);
	zrndv_cm_turn(&worker->cm, zrndv_now());
}

int zrndv_connection_shut_down(struct zrndv_connection *connection)
{
	struct zrndv_worker *worker = worker_of(connection);
	int err = 0;

	zrndv_domain_lock(worker->domain);
	/* These go first, since the errors of other operations could start them. */
	if (connection->state != ZRNDV_CONNECTION_UNUSED) {
		zrndv_triggers_cancel_all(&connection->ep->tx.ctx);
		zrndv_triggers_cancel_all(&connection->ep->rx.ctx);
	}
	/* A read of the CQ may have completed the handshake since the EQ last looked. */
	if (connection->state == ZRNDV_CONNECTION_AWAITS_HANDSHAKE &&
	    connection->vc->peer.state == ZRNDV_PEER_CONNECTED)
		report_connected(connection);
	if (connection->state == ZRNDV_CONNECTION_AWAITS_HANDSHAKE) {
		end(connection, -FI_ECANCELED);
		hang_up(connection);
	}
	if (connection->state == ZRNDV_CONNECTION_CONNECTED && !worker->closing)
		disconnect(connection);
	if (connection->state == ZRNDV_CONNECTION_UNUSED)
		err = zrndv_refuse(-FI_ENOTCONN, "fi_shutdown: the endpoint has no connection");
	else if (connection->state != ZRNDV_CONNECTION_ENDED)
		end(connection, -FI_ECANCELED);
	/* The hang-up wakes the EQ's poll, which alone may close a socket that it watches. */
	if (connection->introducer.fd >= 0)
		shutdown(connection->introducer.fd, SHUT_RDWR);
	zrndv_domain_unlock(worker->domain);
	return err;
}
