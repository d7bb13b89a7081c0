/* SPDX-License-Identifier: BSD-2-Clause */
#include "cm/fallback.h"

#include "base/log.h"
#include "cm/cm.h"
#include "nic/shm/unread.h"
#include "nic/tcp/tcp.h"

bool zrndv_fallback_shm_possible(const struct zrndv_cm *cm)
{
	/* Without a network, a caller learns more from a refusal than from an absent listener. */
	return !(cm->env.params->transports & ZRNDV_NETWORK) || zrndv_shm_possible();
}

/* The socket stays open, so that the other side does not take us for dead. */
static struct zrndv_channel *set_aside(struct zrndv_cm *cm, struct zrndv_channel **from)
{
	struct zrndv_channel *channel = *from;

	*from = NULL;
	if (channel) {
		zrndv_watch_remove(cm, &channel->watch);
		channel->watch.role = ZRNDV_ROLE_PARKED;
	}
	return channel;
}

int zrndv_fallback_begin(struct zrndv_peer *peer, uint64_t continues)
{
	struct zrndv_fallback *fallback = calloc(1, sizeof(*fallback));
	struct zrndv_cm *cm = peer->cm;
	char text[ZRNDV_NAME_TEXT_MAX];

	if (!fallback)
		return -FI_ENOMEM;
	fallback->link = peer->bootstrap;
	fallback->dialled = set_aside(cm, &peer->dialled);
	fallback->accepted = set_aside(cm, &peer->accepted);
	fallback->continues = continues;
	peer->fallback = fallback;
	peer->tx = NULL;
	zrndv_peer_enter(peer, ZRNDV_PEER_DIALLING);
	cm->callbacks->ready(peer);
	cm->env.stats->event[ZRNDV_EV_SHM_FALLBACK]++;
	zrndv_warn("%s is reached by TCP, since we cannot share memory with it",
		   zrndv_name_text(&peer->named.name, text));
	return 0;
}

struct zrndv_peer *zrndv_fallback_find(struct zrndv_cm *cm, const struct zrndv_greeting *hello)
{
	struct zrndv_peer *peer;

	TAILQ_FOREACH(peer, &cm->peers, entry)
		if (peer->ledger.stream.number == hello->continues)
			break;
	if (!peer || peer->err || !peer->bootstrap)
		return NULL;
	/* Both sides may have failed to map, and both be dialling. */
	if (peer->fallback)
		return peer->fallback->continues && peer->state != ZRNDV_PEER_CONNECTED ? peer :
											  NULL;
	return peer->bootstrap->transport == ZRNDV_SHM ? peer : NULL;
}

int zrndv_fallback_resend(struct zrndv_peer *peer)
{
	if (!zrndv_fallback_pending(peer))
		return 0;
	peer->fallback->resent = true;
	return zrndv_shm_take_back(peer->fallback->link, zrndv_tcp_queue, peer->bootstrap);
}

/* The channel that still has the descriptors of a ring that we could not map, or NULL. */
static struct zrndv_channel *unmapped_channel(const struct zrndv_fallback *fallback)
{
	if (fallback->dialled && fallback->dialled->fds[ZRNDV_SHM_FDS - 1] >= 0)
		return fallback->dialled;
	if (fallback->accepted && fallback->accepted->fds[ZRNDV_SHM_FDS - 1] >= 0)
		return fallback->accepted;
	return NULL;
}

int zrndv_fallback_drain(struct zrndv_peer *peer)
{
	struct zrndv_link *link = peer->fallback ? peer->fallback->link : NULL;
	struct zrndv_channel *unmapped;

	if (!link)
		return 0;
	unmapped = unmapped_channel(peer->fallback);
	if (unmapped && peer->state == ZRNDV_PEER_CONNECTED)
		zrndv_channel_close_passed(unmapped);
	else if (unmapped && !zrndv_shm_salvage(link, unmapped->fds))
		return -FI_EAGAIN;
	return link->ops->drain(link) ? link->err : -FI_EAGAIN;
}

void zrndv_fallback_close(struct zrndv_peer *peer)
{
	struct zrndv_fallback *fallback = peer->fallback;

	if (!fallback)
		return;
	if (peer->bootstrap == fallback->link)
		peer->bootstrap = NULL;
	fallback->link->ops->close(fallback->link);
	zrndv_channel_close(peer->cm, &fallback->dialled);
	zrndv_channel_close(peer->cm, &fallback->accepted);
	free(fallback);
	peer->fallback = NULL;
}
