/* SPDX-License-Identifier: BSD-2-Clause */
#include "core/wait.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>

#include "base/fd.h"
#include "core/ep.h"

/* How often a sleeper polls an endpoint that was enabled with no thought of sleep. */
#define POLL_GAP ZRNDV_MS

static int watch(struct zrndv_wait *wait, int fd)
{
	struct epoll_event event = { .events = EPOLLIN };

	return epoll_ctl(wait->epoll, EPOLL_CTL_ADD, fd, &event) ? -errno : 0;
}

int zrndv_wait_open(struct zrndv_wait *wait, struct zrndv_domain *domain, enum fi_wait_obj kind)
{
	int err;

	*wait = (struct zrndv_wait){ .domain = domain, .kind = kind, .epoll = -1, .event = -1 };
	TAILQ_INSERT_TAIL(&domain->waits, wait, entry);
	if (!zrndv_wait_has_fd(kind))
		return 0;
	err = wait->epoll = ZRNDV_FD_OPEN(epoll_create1(EPOLL_CLOEXEC));
	if (err >= 0)
		err = wait->event = ZRNDV_FD_OPEN(eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC));
	if (err >= 0)
		err = watch(wait, wait->event);
	if (err)
		zrndv_wait_close(wait);
	return err;
}

void zrndv_wait_close(struct zrndv_wait *wait)
{
	while (wait->ep_count)
		zrndv_wait_remove(wait, wait->ep[0]);
	TAILQ_REMOVE(&wait->domain->waits, wait, entry);
	zrndv_fd_close(&wait->epoll);
	zrndv_fd_close(&wait->event);
	free(wait->ep);
}

static size_t place_of(const struct zrndv_wait *wait, const struct zrndv_ep *ep)
{
	size_t i = 0;

	while (i < wait->ep_count && wait->ep[i] != ep)
		i++;
	return i;
}

int zrndv_wait_add(struct zrndv_wait *wait, struct zrndv_ep *ep)
{
	struct zrndv_ep **grown;
	int err = 0;

	if (place_of(wait, ep) < wait->ep_count)
		return 0;
	grown = reallocarray(wait->ep, wait->ep_count + 1, sizeof(struct zrndv_ep *));
	if (!grown)
		return -FI_ENOMEM;
	wait->ep = grown;
	if (wait->epoll >= 0) {
		err = zrndv_cm_allow_sleep(&ep->cm);
		err = err ? err : watch(wait, ep->cm.epoll);
		ep->cm.env.sleeps |= !ep->cm.nics;
	}
	if (err)
		return err;
	wait->ep[wait->ep_count++] = ep;
	ep->sleepers += wait->sleepers;
	zrndv_wait_kick(wait);
	return 0;
}

void zrndv_wait_remove(struct zrndv_wait *wait, struct zrndv_ep *ep)
{
	size_t i = place_of(wait, ep);

	if (i == wait->ep_count)
		return;
	if (wait->epoll >= 0)
		epoll_ctl(wait->epoll, EPOLL_CTL_DEL, ep->cm.epoll, NULL);
	wait->ep[i] = wait->ep[--wait->ep_count];
	ep->sleepers -= wait->sleepers;
}

int zrndv_wait_add_domain(struct zrndv_wait *wait)
{
	struct zrndv_ep *ep;
	int err = 0;

	wait->whole_domain = true;
	TAILQ_FOREACH(ep, &wait->domain->endpoints, entry)
		if (!err && !ep->closing)
			err = zrndv_wait_add(wait, ep);
	return err;
}

static bool arm_endpoint(struct zrndv_ep *ep)
{
	if (!ep->cm.env.sleeps)
		zrndv_cm_wake_at(&ep->cm, zrndv_now() + POLL_GAP);
	return !ep->arbiter.restless && zrndv_cm_arm(&ep->cm);
}

bool zrndv_wait_arm(struct zrndv_wait *wait)
{
	bool idle = true;
	eventfd_t count;

	/* The last to be woken clears the event, so that it wakes them all. */
	if (!wait->sleepers++) {
		eventfd_read(wait->event, &count);
		wait->kicked = false;
	}
	for (size_t i = 0; i < wait->ep_count; i++) {
		wait->ep[i]->sleepers++;
		idle = idle && arm_endpoint(wait->ep[i]);
	}
	if (!idle)
		zrndv_wait_disarm(wait);
	return idle;
}

void zrndv_wait_disarm(struct zrndv_wait *wait)
{
	wait->sleepers--;
	for (size_t i = 0; i < wait->ep_count; i++) {
		struct zrndv_ep *ep = wait->ep[i];

		/* What woke us may be for the CM engine. */
		ep->wants_turn = true;
		if (!--ep->sleepers)
			zrndv_cm_disarm(&ep->cm);
	}
}

void zrndv_wait_signal(struct zrndv_wait *wait)
{
	if (wait->event >= 0)
		eventfd_write(wait->event, 1);
}

void zrndv_wait_rearm(struct zrndv_ep *ep)
{
	if (!arm_endpoint(ep))
		zrndv_cm_wake_at(&ep->cm, 0);
}
