/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Reading frames from a TCP link's socket. Short frames are read many at a time into link->in and
 * delivered from there. Of a long payload, only what was read along with its header passes through
 * link->in; the rest is read straight into the buffer that the scatter_span callback names.
 */
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include "nic/tcp/resume.h"

/*
 * How much to read into link->in. Payload that lands there is copied twice, which up to
 * LONG_PAYLOAD bytes costs less than a second system call. So by default we read enough for one
 * such frame. After a longer payload we expect another, and read little more than a header. When a
 * read fills its size, frames are queueing up, and we move to the next size: at most the whole
 * buffer.
 */
enum {
	LONG_PAYLOAD = 16384,
	READ_AFTER_LONG = 128,
	READ_DEFAULT = LONG_PAYLOAD + ZRNDV_HEADER_MAX
};

/*
 * The most payload to take in one system call. The kernel handles none of the socket's packets
 * during a read, so a longer one holds back the acknowledgements that the sender is waiting for.
 */
#define SCATTER_MAX (128 * ZRNDV_KIB)

static size_t next_read_size(size_t asked, size_t got)
{
	if (asked == READ_AFTER_LONG)
		return got < asked ? READ_AFTER_LONG : READ_DEFAULT;
	return got < asked ? READ_DEFAULT : sizeof(((struct zrndv_tcp_buffer *)NULL)->bytes);
}

/* Values of TCP_QUICKACK. The second sends what is due, and then delays again. */
enum { DELAY_ACKS = 0, ACK_ONCE = 2 };

static void set_quickack(struct zrndv_tcp_link *link, int value)
{
	setsockopt(link->rx_sock, IPPROTO_TCP, TCP_QUICKACK, &value, sizeof(value));
}

void zrndv_tcp_send_ack(struct zrndv_tcp_link *link)
{
	if (link->ack_pending)
		set_quickack(link, ACK_ONCE);
	link->ack_pending = false;
}

static void malformed(struct zrndv_tcp_link *link, int err)
{
	zrndv_link_fail(&link->link, err, "it sent a malformed frame");
	link->rx_ended = true;
}

static bool prefix_is_valid(const struct zrndv_tcp_prefix *prefix)
{
	if (prefix->kind >= ZRNDV_TCP_SWITCH)
		return prefix->kind <= ZRNDV_TCP_GOODBYE && !prefix->header_len && !prefix->len;
	return zrndv_header_len_is_valid(prefix->header_len) &&
	       prefix->len <= (prefix->kind == ZRNDV_TCP_FRAME ? ZRNDV_TCP_FRAME_MAX : 0);
}

static int handle_frame(struct zrndv_tcp_link *link, const struct zrndv_tcp_prefix *prefix,
			const char *bytes, size_t have)
{
	struct zrndv_link *base = &link->link;
	uint64_t header[ZRNDV_HEADER_MAX / 8]; /* a copy, since the stream does not align it */

	zrndv_copy(header, bytes, prefix->header_len);
	if (prefix->kind < ZRNDV_TCP_SWITCH)
		zrndv_tcp_set_carries_frames(link, prefix->kind == ZRNDV_TCP_FRAME);
	switch (prefix->kind) {
	case ZRNDV_TCP_FRAME:
		return base->nic->env->callbacks->deliver(base, header, prefix->header_len,
							  bytes + prefix->header_len, have,
							  prefix->len);
	case ZRNDV_TCP_CONTROL:
		return zrndv_tcp_of(base->nic)->control(base, header, prefix->header_len);
	case ZRNDV_TCP_SWITCH:
		/*
		 * Only one side switches, only once, and it sends nothing more on the old socket.
		 */
		if (link->peer_switched || link->switch_pending || link->switching ||
		    link->rx_sock == link->tx_sock || bytes != link->in->bytes + link->in->to)
			return -EPROTO;
		link->peer_switched = true;
		zrndv_tcp_set_rx_sock(link, link->peer_may_switch ? link->tx_sock : -1);
		return 0;
	default:
		base->goodbye = link->rx_ended = true;
		zrndv_link_fail(base, -FI_ESHUTDOWN, NULL);
		return 0;
	}
}

/* Delivers the complete frames in link->in, and says whether there was one. */
static bool parse(struct zrndv_tcp_link *link)
{
	struct zrndv_tcp_buffer *in = link->in;
	struct zrndv_tcp_prefix prefix;
	size_t from = in->from;
	uint8_t flags = 0;

	link->rx_stalled = false;
	while (!link->rx_ended && in->to - in->from >= sizeof(prefix)) {
		size_t left = in->to - in->from - sizeof(prefix), have;
		int err;

		memcpy(&prefix, in->bytes + in->from, sizeof(prefix));
		if (!prefix_is_valid(&prefix)) {
			malformed(link, -EPROTO);
			break;
		}
		/* A short payload is delivered whole; a long one as soon as its header is here. */
		if (left < prefix.header_len + (prefix.len <= ZRNDV_SHORT_MAX ? prefix.len : 0))
			break;
		have = zrndv_min(left - prefix.header_len, prefix.len);
		err = handle_frame(link, &prefix, in->bytes + in->from + sizeof(prefix), have);
		if (err == -FI_EAGAIN) {
			link->rx_stalled = true;
			zrndv_tcp_activate(link);
			break;
		}
		if (err)
			malformed(link, err);
		in->from += sizeof(prefix) + prefix.header_len + have;
		link->rx_remaining = prefix.len - have;
		if (prefix.len > LONG_PAYLOAD)
			link->read_size = READ_AFTER_LONG;
		flags = prefix.flags;
	}
	/*
	 * Acknowledge at the next tick and no sooner, so that the sender's kernel gathers frames.
	 */
	if (flags & ZRNDV_TCP_ACK_SOON && !link->ack_pending) {
		set_quickack(link, DELAY_ACKS);
		link->ack_pending = true;
		zrndv_tcp_activate(link);
	}
	return in->from != from;
}

/* One system call. It reads the rest of a long payload, if one is due, and then into link->in. */
static ssize_t read_once(struct zrndv_tcp_link *link)
{
	const struct zrndv_nic_callbacks *callbacks = link->link.nic->env->callbacks;
	struct zrndv_tcp_buffer *in = link->in;
	struct iovec iov[ZRNDV_IOV_MAX + 1];
	struct msghdr msg = { .msg_iov = iov };
	struct zrndv_span dest;
	size_t ahead, scattered;
	ssize_t got;

	in->to -= in->from;
	memmove(in->bytes, in->bytes + in->from, in->to);
	in->from = 0;
	ahead = zrndv_min(link->read_size ? link->read_size : READ_DEFAULT,
			  sizeof(in->bytes) - in->to);

	if (!link->rx_remaining) {
		got = recv(link->rx_sock, in->bytes + in->to, ahead, 0);
		if (got > 0) {
			in->to += (size_t)got;
			link->read_size = next_read_size(ahead, (size_t)got);
		}
		return got;
	}

	dest = callbacks->scatter_span(&link->link, zrndv_min(link->rx_remaining, SCATTER_MAX));
	if (!dest.count) {
		/* The payload is not wanted: read it into link->in, and drop it. */
		dest.len = dest.len ? dest.len : link->rx_remaining;
		got = recv(link->rx_sock, in->bytes, zrndv_min(dest.len, sizeof(in->bytes)), 0);
	} else {
		msg.msg_iovlen = zrndv_span_slice(dest, iov);
		if (dest.len == link->rx_remaining)
			iov[msg.msg_iovlen++] = (struct iovec){ in->bytes, ahead };
		got = recvmsg(link->rx_sock, &msg, 0);
	}
	if (got > 0) {
		scattered = zrndv_min((size_t)got, dest.len);
		in->to = (size_t)got - scattered;
		assert(scattered <= link->rx_remaining);
		link->rx_remaining -= scattered;
		callbacks->scattered(&link->link, scattered);
	}
	return got;
}

bool zrndv_tcp_receive(struct zrndv_tcp_link *link)
{
	size_t total = 0;
	bool any = false;

	if (link->rx_ended || !zrndv_tcp_buffer_get(link, &link->in))
		return false;
	if (link->rx_stalled)
		any = parse(link);
	while (!link->rx_stalled && !link->rx_ended && link->rx_sock >= 0 &&
	       (!any || link->rx_remaining) && total < link->link.segment) {
		ssize_t got = zrndv_unlikely(link->resume) ?
				      zrndv_tcp_resume_read(link, read_once) :
				      read_once(link);

		if (got <= 0) {
			if (!got || (errno != EAGAIN && errno != EINTR)) {
				zrndv_tcp_fail(link, got ? -errno : -FI_ECONNRESET);
				link->rx_ended = true;
			}
			break;
		}
		total += (size_t)got;
		any = true;
		parse(link);
	}
	zrndv_tcp_buffer_put_if_empty(link, &link->in);
	return any;
}

bool zrndv_tcp_drain(struct zrndv_link *base)
{
	struct zrndv_tcp_link *link = zrndv_tcp_link_of(base);

	/* Lets a read find the end of what has arrived, even if the peer is still sending. */
	shutdown(link->tx_sock, SHUT_RDWR);
	shutdown(link->rx_sock, SHUT_RDWR);
	while (zrndv_tcp_receive(link))
		;
	return link->rx_ended || link->rx_sock < 0;
}
