/* SPDX-License-Identifier: BSD-2-Clause */
/* The accepting side: strangers, their hellos, and which peer each hello belongs to. */
#include <sys/epoll.h>

#include "base/fd.h"
#include "base/log.h"
#include "cm/handshake.h"

enum { STRANGERS_MAX = 256, ACCEPT_BATCH = 64 };
#define HELLO_TIMEOUT (10 * ZRNDV_SEC)
#define HELLO_TIMEOUT_CROWDED ZRNDV_SEC
#define PAUSE (50 * ZRNDV_MS)

static void unlist(struct zrndv_cm *cm, struct zrndv_channel *channel)
{
	TAILQ_REMOVE(&cm->strangers, channel, entry);
	cm->stranger_count--;
}

static void drop(struct zrndv_cm *cm, struct zrndv_channel *channel)
{
	unlist(cm, channel);
	zrndv_channel_close(cm, &channel);
}

static void refuse(struct zrndv_cm *cm, struct zrndv_channel *channel, enum zrndv_refusal refusal)
{
	struct zrndv_greeting answer = zrndv_greeting_make(cm, ZRNDV_REFUSED, NULL);
	const char *why;

	answer.prefix.refusal = refusal;
	zrndv_greeting_send(channel, &answer, NULL);
	zrndv_refusal_explain(refusal, &why);
	zrndv_warn("refused a connection: %s", why);
	cm->env.stats->event[ZRNDV_EV_PEER_REFUSED]++;
	drop(cm, channel);
}

/* One that listens on every address may be known to us by the one that it calls from. */
static struct zrndv_name caller_name(struct zrndv_cm *cm, const struct zrndv_channel *channel)
{
	const struct zrndv_greeting *hello = &channel->greeting;
	struct zrndv_name alias = hello->to;
	union zrndv_sockaddr addr;
	socklen_t len = sizeof(addr);

	if (!hello->wildcard || zrndv_directory_find(cm->by_name, &hello->from))
		return hello->from;
	if (!channel->local && !getpeername(channel->watch.fd, &addr.any, &len))
		zrndv_name_read(FI_SOCKADDR, &addr, len, &alias);
	alias.port = hello->from.port;
	memcpy(alias.token, hello->from.token, sizeof(alias.token));
	return zrndv_directory_find(cm->by_name, &alias) ? alias : hello->from;
}

/* The caller reaches the same verdict on our hello. */
static bool crosses_ours(const struct zrndv_peer *peer, const struct zrndv_channel *channel)
{
	return peer->state == ZRNDV_PEER_GREETED && peer->dialled->local == channel->local &&
	       zrndv_name_same_port(&channel->greeting.to, &peer->cm->name) &&
	       zrndv_name_same_port(&channel->greeting.from, &peer->named.name);
}

static void adopt(struct zrndv_peer *peer, struct zrndv_channel *channel)
{
	int err;

	unlist(peer->cm, channel);
	peer->accepted = channel;
	channel->watch.role = ZRNDV_ROLE_OPEN;
	err = zrndv_peer_establish(peer, channel);
	if (err)
		zrndv_peer_fail(peer, err, NULL);
}

static void pair(struct zrndv_peer *peer, struct zrndv_channel *channel)
{
	struct zrndv_greeting answer = zrndv_greeting_make(peer->cm, ZRNDV_PAIRED, NULL);
	int err = zrndv_greeting_send(channel, &answer, NULL);

	adopt(peer, channel);
	/*
	 * If this caller has gone, our own call may have reached its successor, which would take
	 * our replies for answers to its own operations. A failed peer is heard, and gets none.
	 */
	if (!err && zrndv_channel_hung_up(channel))
		err = -FI_ECONNRESET;
	if (err)
		zrndv_peer_fail(peer, err, NULL);
	zrndv_peer_converge(peer);
}

static void park(struct zrndv_cm *cm, struct zrndv_channel *channel, uint64_t until)
{
	channel->watch.role = ZRNDV_ROLE_PARKED;
	channel->since = until;
	zrndv_watch_remove(cm, &channel->watch);
}

static void welcome(struct zrndv_cm *cm, struct zrndv_peer *peer, struct zrndv_channel *channel)
{
	int err = peer ? zrndv_peer_greet(peer, channel, ZRNDV_WELCOME) : -FI_ENOMEM;

	/* This passes as other processes take their hellos, and a refusal would lose frames. */
	if (err == -ETOOMANYREFS) {
		park(cm, channel, zrndv_now() + PAUSE);
		return;
	}
	if (err) {
		refuse(cm, channel, ZRNDV_NO_RESOURCES);
		return;
	}
	zrndv_channel_close(cm, &peer->dialled);
	adopt(peer, channel);
}

static void admit(struct zrndv_cm *cm, struct zrndv_channel *channel)
{
	struct zrndv_name name = caller_name(cm, channel);
	struct zrndv_peer *peer = zrndv_peer_get(cm, &name);

	if (peer && peer->state == ZRNDV_PEER_CONNECTED &&
	    (peer->id != channel->greeting.id || zrndv_channel_hung_up(peer->dialled) ||
	     zrndv_channel_hung_up(peer->accepted)))
		zrndv_peer_fail(peer, -FI_ECONNRESET, "the peer has started again");

	if (peer && crosses_ours(peer, channel)) {
		pair(peer, channel);
	} else if (peer && peer->err) {
		park(cm, channel, 0);
	} else {
		if (peer && peer->first) {
			zrndv_peer_put(peer);
			peer = zrndv_peer_new(cm, &name);
		}
		welcome(cm, peer, channel);
	}
	if (peer)
		zrndv_peer_put(peer);
}

void zrndv_accept_read_hello(struct zrndv_cm *cm, struct zrndv_channel *channel)
{
	const struct zrndv_greeting *hello = &channel->greeting;
	int err = zrndv_greeting_read(channel);
	enum zrndv_refusal refusal;
	struct zrndv_name from;

	if (err == -FI_EAGAIN)
		return;
	if (!err && (hello->prefix.kind != ZRNDV_HELLO ||
		     zrndv_name_read(FI_FORMAT_UNSPEC, &hello->from, sizeof(from), &from)))
		err = -EPROTO;
	if (err == -EPROTONOSUPPORT) {
		refuse(cm, channel, ZRNDV_WRONG_VERSION);
	} else if (err) {
		cm->env.stats->event[ZRNDV_EV_PEER_REFUSED] += channel->have > 0;
		drop(cm, channel);
	} else {
		refusal = zrndv_greeting_judge(cm, channel);
		if (!refusal && channel->fds[ZRNDV_SHM_FDS - 1] == -EMFILE)
			refusal = ZRNDV_NO_RESOURCES;
		if (refusal)
			refuse(cm, channel, refusal);
		else
			admit(cm, channel);
	}
}

static void pause_listening(struct zrndv_cm *cm)
{
	zrndv_listen_pause(cm, true);
	cm->listen_at = zrndv_now() + PAUSE;
}

/* Returns false once there is nothing more to accept. */
static bool accept_one(struct zrndv_cm *cm, struct zrndv_watch *listener)
{
	struct zrndv_channel *channel;
	int fd = -FI_EBUSY;

	if (cm->stranger_count < STRANGERS_MAX)
		fd = ZRNDV_FD_OPEN(accept4(listener->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC));
	if (fd < 0) {
		/* The listener stays readable, and would have us spin. */
		if (fd != -EAGAIN && fd != -ECONNABORTED && fd != -EINTR)
			pause_listening(cm);
		return false;
	}
	channel = zrndv_channel_open(cm, fd, listener == &cm->listener[ZRNDV_LISTEN_LOCAL]);
	if (!channel)
		return false;
	channel->since = zrndv_now();
	TAILQ_INSERT_TAIL(&cm->strangers, channel, entry);
	cm->stranger_count++;
	if (zrndv_watch_set(cm, &channel->watch, ZRNDV_ROLE_STRANGER, EPOLLIN))
		refuse(cm, channel, ZRNDV_NO_RESOURCES);
	else
		zrndv_accept_read_hello(cm, channel);
	return true;
}

void zrndv_accept_from(struct zrndv_cm *cm, struct zrndv_watch *listener)
{
	for (int i = 0; i < ACCEPT_BATCH && accept_one(cm, listener); i++)
		;
}

void zrndv_accept_all(struct zrndv_cm *cm)
{
	struct zrndv_channel *channel;

	ZRNDV_FOREACH_SAFE(channel, &cm->strangers, entry)
		if (channel->watch.role == ZRNDV_ROLE_STRANGER)
			zrndv_accept_read_hello(cm, channel);
	for (size_t i = 0; i < ZRNDV_COUNT(cm->listener); i++)
		for (int n = 0; n < SOMAXCONN && cm->listener[i].added; n++)
			if (!accept_one(cm, &cm->listener[i]))
				break;
}

static uint64_t due(const struct zrndv_channel *channel, uint64_t timeout)
{
	return channel->since + (channel->watch.role == ZRNDV_ROLE_PARKED ? 0 : timeout);
}

uint64_t zrndv_accept_timers(struct zrndv_cm *cm, uint64_t now)
{
	uint64_t timeout =
		cm->stranger_count < STRANGERS_MAX ? HELLO_TIMEOUT : HELLO_TIMEOUT_CROWDED;
	struct zrndv_channel *channel;
	uint64_t next;

	if (now >= cm->listen_at) {
		zrndv_listen_pause(cm, false);
		cm->listen_at = ZRNDV_NEVER;
	}
	ZRNDV_FOREACH_SAFE(channel, &cm->strangers, entry) {
		if (now < due(channel, timeout))
			continue;
		if (channel->watch.role == ZRNDV_ROLE_PARKED) {
			admit(cm, channel);
		} else {
			/* It may be we who were away. */
			zrndv_accept_read_hello(cm, channel);
			if (channel->watch.role == ZRNDV_ROLE_STRANGER) {
				cm->env.stats->event[ZRNDV_EV_PEER_REFUSED]++;
				drop(cm, channel);
			}
		}
	}
	next = cm->listen_at;
	TAILQ_FOREACH(channel, &cm->strangers, entry)
		next = zrndv_min(next, due(channel, timeout));
	return next;
}

void zrndv_accept_close(struct zrndv_cm *cm)
{
	while (!TAILQ_EMPTY(&cm->strangers))
		drop(cm, TAILQ_FIRST(&cm->strangers));
}
