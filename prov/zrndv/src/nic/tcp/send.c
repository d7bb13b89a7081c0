/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Writing frames to a TCP link's socket. A packet costs microseconds, so frames share one whenever
 * they can wait. There are two places to wait:
 *
 * In link->out, until the NIC's next flush or poll, if the send's flags promise that one will come.
 *
 * Otherwise in the kernel. Nothing obliges a program to call us again after an inject, so we must
 * write that frame at once. But when such frames come in a burst, we turn on Nagle's algorithm, and
 * the kernel gathers them until we next poll or the peer acknowledges. ZRNDV_TCP_ACK_SOON asks the
 * peer to do that at its next tick, and not after the 40 ms of a delayed acknowledgement.
 */
#include <linux/sockios.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include "nic/tcp/resume.h"

/* A burst is BURST frames written with no poll between them, each within BURST_GAP of the last. */
enum { BURST = 4 };
#define BURST_GAP (10 * ZRNDV_US)
/* Longer frames gain nothing from sharing a packet. */
#define BURST_FRAME_MAX (16 * ZRNDV_KIB)

/* The most that one send adds to `out`: an urgent control message and a frame. */
#define FRAME_ROOM \
	(2 * sizeof(struct zrndv_tcp_prefix) + ZRNDV_URGENT_CONTROL_SIZE + ZRNDV_HEADER_MAX + \
	 ZRNDV_SHORT_MAX)

static void set_nagle(struct zrndv_tcp_link *link, bool on)
{
	if (link->nagle != on)
		setsockopt(link->tx_sock, IPPROTO_TCP, TCP_NODELAY, &(int){ !on }, sizeof(int));
	link->nagle = on;
}

void zrndv_tcp_end_burst(struct zrndv_tcp_link *link)
{
	set_nagle(link, false);
	link->burst = 0;
}

/*
 * Turns Nagle's algorithm on or off for the next frame, and returns its prefix's flags. The frame
 * before a burst already asks for an early acknowledgement, since the first held frame waits for
 * it.
 */
static uint8_t update_nagle(struct zrndv_tcp_link *link)
{
	if (link->burst > 1 && zrndv_now() - link->sent_at > BURST_GAP)
		link->burst = 1;
	set_nagle(link, link->burst >= BURST);
	return link->burst + 1 >= BURST ? ZRNDV_TCP_ACK_SOON : 0;
}

static void count_in_burst(struct zrndv_tcp_link *link)
{
	/* A lone frame, as in a ping-pong, does not pay for reading the clock. */
	if (link->burst++)
		link->sent_at = zrndv_now();
}

/* Writes `out` and then `payload`, and advances both by what the socket took. */
static void write_out(struct zrndv_tcp_link *link, struct zrndv_span *payload)
{
	struct zrndv_tcp_buffer *out = link->out;
	struct iovec iov[1 + ZRNDV_IOV_MAX] = { { out->bytes + out->from, out->to - out->from } };
	struct msghdr msg = { .msg_iov = iov,
			      .msg_iovlen = 1 + zrndv_span_slice(*payload, iov + 1) };
	ssize_t sent =
		zrndv_unlikely(link->resume) ? zrndv_tcp_resume_write(link, &msg) :
		payload->len		     ? sendmsg(link->tx_sock, &msg, MSG_NOSIGNAL) :
			       send(link->tx_sock, iov[0].iov_base, iov[0].iov_len, MSG_NOSIGNAL);
	size_t own;

	if (sent < 0 && errno != EAGAIN && errno != EINTR) {
		zrndv_tcp_fail(link, -errno);
		return;
	}
	sent = sent < 0 ? 0 : sent;
	own = zrndv_min((size_t)sent, iov[0].iov_len);
	out->from += own;
	payload->offset += (size_t)sent - own;
	payload->len -= (size_t)sent - own;
	if (out->from < out->to || payload->len)
		zrndv_tcp_set_blocked(link, true);
}

bool zrndv_tcp_flush_link(struct zrndv_tcp_link *link, bool may_complete)
{
	struct zrndv_nic_work *tx_work = link->tx_work;

	if (!link->out)
		return true;
	if (link->tx_blocked || link->link.err || (tx_work && !may_complete))
		return false;
	write_out(link, &link->tx_rest);
	if (link->tx_blocked || link->link.err)
		return false;

	zrndv_tcp_buffer_put_if_empty(link, &link->out);
	free(link->tx_rest_copy.iov_base);
	link->tx_rest_copy.iov_base = NULL;
	if (link->switching) {
		set_nagle(link, false);
		link->old_tx_sock = link->tx_sock;
		link->tx_sock = link->rx_sock;
		link->switching = false;
	}
	if (tx_work) {
		link->tx_work = NULL;
		tx_work->pending = false;
		link->link.nic->env->callbacks->done(&link->link, tx_work, 0);
	}
	return true;
}

static void append(struct zrndv_tcp_link *link, struct zrndv_tcp_prefix prefix, const void *header)
{
	char *to = mempcpy(link->out->bytes + link->out->to, &prefix, sizeof(prefix));

	assert(link->out->to + sizeof(prefix) + prefix.header_len <= sizeof(link->out->bytes));
	zrndv_copy(to, header, prefix.header_len);
	link->out->to += sizeof(prefix) + prefix.header_len;
}

/*
 * Makes sure that `out` exists and has room for a frame. Nothing may be appended while tx_rest or a
 * switch of sockets is due, since those must directly follow what `out` now holds.
 */
static bool make_room(struct zrndv_tcp_link *link)
{
	if (link->tx_blocked || link->link.err || link->goodbye_queued)
		return false;
	if (zrndv_unlikely(link->resume) && !zrndv_tcp_resume_can_send(link))
		return false;
	if (link->out &&
	    (link->tx_rest.len || link->switching ||
	     link->out->to + FRAME_ROOM > sizeof(link->out->bytes)) &&
	    !zrndv_tcp_flush_link(link, false))
		return false;
	zrndv_tcp_activate(link);
	if (!zrndv_tcp_buffer_get(link, &link->out))
		return false;
	if (zrndv_unlikely(link->urgent_pending)) {
		link->urgent_pending = false;
		append(link,
		       (struct zrndv_tcp_prefix){ 0, sizeof(link->urgent), ZRNDV_TCP_CONTROL, 0 },
		       link->urgent);
	}
	return true;
}

ssize_t zrndv_tcp_send(struct zrndv_link *base, const void *header, size_t header_len,
		       const struct zrndv_span *payload, unsigned int flags,
		       struct zrndv_nic_work *work)
{
	struct zrndv_tcp_link *link = zrndv_tcp_link_of(base);
	size_t len = zrndv_min(payload->len, work ? base->segment : ZRNDV_SHORT_MAX);
	struct zrndv_span part = { payload->iov, payload->count, payload->offset, len };
	struct zrndv_tcp_prefix prefix = { (uint32_t)len, (uint16_t)header_len, ZRNDV_TCP_FRAME,
					   0 };
	/*
	 * The first frame since a poll may be the only one, so it does not wait for the next poll.
	 */
	bool waits = flags & ZRNDV_SEND_MORE || (flags & ZRNDV_SEND_POLL_FOLLOWS && link->burst);

	if (!make_room(link))
		return -FI_EAGAIN;

	/* A long payload goes from the program's buffer straight to the socket. */
	if (len > ZRNDV_SHORT_MAX) {
		if (len > BURST_FRAME_MAX)
			zrndv_tcp_end_burst(link);
		prefix.flags = update_nagle(link);
		append(link, prefix, header);
		write_out(link, &part);
		count_in_burst(link);
		if (part.len) {
			assert(work && !link->tx_work && !link->tx_rest.len);
			link->tx_rest = part;
			link->tx_work = work;
			work->pending = true;
		} else {
			zrndv_tcp_buffer_put_if_empty(link, &link->out);
		}
		return (ssize_t)len;
	}

	if (!waits)
		prefix.flags = update_nagle(link);
	append(link, prefix, header);
	zrndv_span_gather(link->out->bytes + link->out->to, part);
	link->out->to += len;
	if (!waits) {
		zrndv_tcp_flush_link(link, false);
		count_in_burst(link);
	}
	return (ssize_t)len;
}

bool zrndv_tcp_send_marker(struct zrndv_tcp_link *link, enum zrndv_tcp_kind kind)
{
	if (!make_room(link))
		return false;
	append(link, (struct zrndv_tcp_prefix){ .kind = kind }, NULL);
	return true;
}

int zrndv_tcp_send_control(struct zrndv_link *base, const void *bytes, size_t len)
{
	struct zrndv_tcp_link *link = zrndv_tcp_link_of(base);

	if (!make_room(link))
		return -FI_EAGAIN;
	append(link, (struct zrndv_tcp_prefix){ 0, (uint16_t)len, ZRNDV_TCP_CONTROL, 0 }, bytes);
	zrndv_tcp_flush_link(link, false);
	return 0;
}

void zrndv_tcp_flush_urgent(struct zrndv_tcp_link *link)
{
	if (make_room(link))
		zrndv_tcp_flush_link(link, false);
}

void zrndv_tcp_send_urgent_control(struct zrndv_link *base, const void *bytes)
{
	struct zrndv_tcp_link *link = zrndv_tcp_link_of(base);

	memcpy(link->urgent, bytes, sizeof(link->urgent));
	link->urgent_pending = true;
	zrndv_tcp_activate(link);
	zrndv_tcp_flush_urgent(link);
}

int zrndv_tcp_queue_frame(struct zrndv_link *base, const void *header, size_t header_len,
			  const void *payload, size_t len)
{
	struct zrndv_tcp_link *link = zrndv_tcp_link_of(base);
	struct zrndv_tcp_prefix prefix = { (uint32_t)len, (uint16_t)header_len, ZRNDV_TCP_FRAME,
					   0 };
	size_t before = link->tx_rest.len, after = before + sizeof(prefix) + header_len + len;
	char *bytes;

	if (!zrndv_tcp_buffer_get(link, &link->out))
		return -FI_ENOMEM;
	bytes = realloc(link->tx_rest_copy.iov_base, after);
	if (!bytes)
		return -FI_ENOMEM;
	link->tx_rest_copy = (struct iovec){ bytes, after };
	link->tx_rest = (struct zrndv_span){ &link->tx_rest_copy, 1, 0, after };
	bytes = mempcpy(bytes + before, &prefix, sizeof(prefix));
	memcpy(mempcpy(bytes, header, header_len), payload, len);
	zrndv_tcp_activate(link);
	return 0;
}

/* Part of the frame is in the stream already, so the rest must follow. It goes from a copy. */
void zrndv_tcp_abort(struct zrndv_link *base, struct zrndv_nic_work *work)
{
	struct zrndv_tcp_link *link = zrndv_tcp_link_of(base);

	assert(link->tx_work == work && work->pending);
	link->tx_work = NULL;
	work->pending = false;
	if (base->err)
		return;
	link->tx_rest_copy = (struct iovec){ malloc(link->tx_rest.len), link->tx_rest.len };
	if (!link->tx_rest_copy.iov_base) {
		zrndv_link_fail(base, -FI_ENOMEM, NULL);
		return;
	}
	zrndv_span_gather(link->tx_rest_copy.iov_base, link->tx_rest);
	link->tx_rest = (struct zrndv_span){ &link->tx_rest_copy, 1, 0, link->tx_rest.len };
}

static bool acknowledged(int sock)
{
	int unacknowledged = 0;

	return sock < 0 || ioctl(sock, SIOCOUTQ, &unacknowledged) || !unacknowledged;
}

/*
 * Closing a socket that has unread input resets the connection, which drops whatever the peer has
 * not acknowledged. So the link is finished only once the peer's kernel has everything.
 */
bool zrndv_tcp_finish(struct zrndv_link *base)
{
	struct zrndv_tcp_link *link = zrndv_tcp_link_of(base);

	if (!link->goodbye_queued)
		link->goodbye_queued = zrndv_tcp_send_marker(link, ZRNDV_TCP_GOODBYE);
	zrndv_tcp_end_burst(link);
	return base->err || (link->goodbye_queued && zrndv_tcp_flush_link(link, false) &&
			     acknowledged(link->tx_sock) && acknowledged(link->old_tx_sock) &&
			     (!link->resume || zrndv_tcp_resume_is_acknowledged(link)));
}
