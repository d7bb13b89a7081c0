/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A resumable TCP link's copies of what it has written, its positions in the two streams, and its
 * moves from one socket to the next.
 */
#include "nic/tcp/resume.h"

#include <linux/sockios.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/ioctl.h>

/*
 * The longest that a link goes on sending without asking whether the peer has closed the socket.
 * Nothing is lost either way, but a frame that meets a closed socket waits for our next poll.
 */
#define LOOK_GAP ZRNDV_MS

struct zrndv_tcp_resume {
	void (*notify)(struct zrndv_link *link);

	/*
	 * The copies are bytes [from, to) of `copies`, and the first is at the offset
	 * `acknowledged` of our stream. The last `unwritten` have yet to go to the present socket.
	 */
	char *copies;
	size_t from, to, capacity, unwritten;
	uint64_t acknowledged;
	uint64_t looked_at;
	bool stopped;  /* see zrndv_resume_ops.stop_sending */
	bool refused;  /* a send has found no socket */
	int write_err; /* why tx_sock takes no more; or 0 */

	uint64_t received;
	uint64_t repeated; /* the next bytes of rx_sock that we have had already */
	int read_err;
};

static size_t unacknowledged(int sock)
{
	int count = 0;

	return sock < 0 || !ioctl(sock, SIOCOUTQ, &count) ? (size_t)count : SIZE_MAX;
}

/* The kernel's count is still right after a reset, though the bytes themselves have gone. */
static void drop_acknowledged(struct zrndv_tcp_link *link)
{
	struct zrndv_tcp_resume *resume = link->resume;
	size_t written = resume->to - resume->from - resume->unwritten, done;

	if (!written || link->tx_sock < 0 || unacknowledged(link->old_tx_sock))
		return;
	done = written - zrndv_min(written, unacknowledged(link->tx_sock));
	resume->from += done;
	resume->acknowledged += done;
}

/* Makes room behind the copies for `len` more. */
static bool reserve(struct zrndv_tcp_link *link, size_t len)
{
	struct zrndv_tcp_resume *resume = link->resume;
	size_t kept, capacity;
	char *grown;

	if (len <= resume->capacity - resume->to)
		return true;
	drop_acknowledged(link);
	kept = resume->to - resume->from;
	if (kept)
		memmove(resume->copies, resume->copies + resume->from, kept);
	resume->from = 0;
	resume->to = kept;
	/* With as much room again as is kept, a byte is moved only once on average. */
	capacity = zrndv_max(2 * kept + len, 4 * ZRNDV_KIB);
	if (capacity <= resume->capacity)
		return true;
	grown = realloc(resume->copies, capacity);
	if (!grown)
		return false;
	resume->copies = grown;
	resume->capacity = capacity;
	return true;
}

static bool has_socket(struct zrndv_tcp_link *link, bool for_new_frame)
{
	struct zrndv_tcp_resume *resume = link->resume;

	if (link->tx_sock >= 0 && !resume->write_err && !(for_new_frame && resume->stopped))
		return true;
	if (!resume->refused) {
		resume->refused = true;
		resume->notify(&link->link);
	}
	return false;
}

static bool has_ended(int sock)
{
	return poll(&(struct pollfd){ sock, POLLRDHUP, 0 }, 1, 0) > 0;
}

bool zrndv_tcp_resume_can_send(struct zrndv_tcp_link *link)
{
	struct zrndv_tcp_resume *resume = link->resume;
	uint64_t now = zrndv_now();

	if (link->tx_sock >= 0 && !resume->write_err && now - resume->looked_at > LOOK_GAP) {
		resume->looked_at = now;
		if (has_ended(link->tx_sock))
			resume->write_err = -FI_ECONNRESET;
	}
	return has_socket(link, true);
}

/* Returns how many bytes the socket took. */
static size_t write_some(struct zrndv_tcp_link *link, const struct msghdr *msg)
{
	ssize_t sent = sendmsg(link->tx_sock, msg, MSG_NOSIGNAL);
	int err = sent < 0 && errno != EAGAIN && errno != EINTR ? -errno : 0;

	/* If the socket has ended, the peer may only have parked it. Reading it will tell. */
	if (err == -EPIPE)
		link->resume->write_err = -FI_ECONNRESET;
	else if (err && (err == -ECONNRESET || has_ended(link->tx_sock)))
		link->resume->write_err = err;
	else if (err)
		zrndv_tcp_fail(link, err);
	return sent < 0 ? 0 : (size_t)sent;
}

/* Writes the copies that the present socket has not had, and says whether all have gone. */
static bool catch_up(struct zrndv_tcp_link *link)
{
	struct zrndv_tcp_resume *resume = link->resume;
	struct iovec iov;

	if (!resume->unwritten)
		return true;
	iov = (struct iovec){ resume->copies + resume->to - resume->unwritten, resume->unwritten };
	resume->unwritten -= write_some(link, &(struct msghdr){ .msg_iov = &iov, .msg_iovlen = 1 });
	return !resume->unwritten;
}

ssize_t zrndv_tcp_resume_write(struct zrndv_tcp_link *link, const struct msghdr *msg)
{
	struct zrndv_tcp_resume *resume = link->resume;
	size_t len = 0, sent;

	for (size_t i = 0; i < msg->msg_iovlen; i++)
		len += msg->msg_iov[i].iov_len;
	if (!has_socket(link, false) || !catch_up(link) || !reserve(link, len)) {
		zrndv_tcp_set_blocked(link, true);
		errno = EAGAIN;
		return -1;
	}
	len = sent = len ? write_some(link, msg) : 0;
	for (const struct iovec *iov = msg->msg_iov; len; iov++) {
		size_t part = zrndv_min(iov->iov_len, len);

		zrndv_copy(resume->copies + resume->to, iov->iov_base, part);
		resume->to += part;
		len -= part;
	}
	return (ssize_t)sent;
}

ssize_t zrndv_tcp_resume_read(struct zrndv_tcp_link *link,
			      ssize_t (*read_once)(struct zrndv_tcp_link *link))
{
	struct zrndv_tcp_resume *resume = link->resume;
	ssize_t got = 1;

	/* On a TCP socket, MSG_TRUNC discards the bytes. */
	while (resume->repeated && got > 0) {
		got = recv(link->rx_sock, NULL, zrndv_min(resume->repeated, ZRNDV_MIB), MSG_TRUNC);
		resume->repeated -= got > 0 ? (size_t)got : 0;
	}
	if (got > 0)
		got = read_once(link);
	if (got > 0) {
		resume->received += (size_t)got;
		return got;
	}
	if (!got || (errno != EAGAIN && errno != EINTR)) {
		/* A write may have taken the socket's error. */
		int end = resume->write_err ? resume->write_err : -FI_ECONNRESET;

		resume->read_err = got && errno != EPIPE ? -errno : end;
		zrndv_tcp_set_rx_sock(link, -1);
		resume->notify(&link->link);
	}
	errno = EAGAIN;
	return -1;
}

bool zrndv_tcp_resume_is_acknowledged(struct zrndv_tcp_link *link)
{
	drop_acknowledged(link);
	return link->resume->from == link->resume->to;
}

void zrndv_tcp_resume_free(struct zrndv_tcp_link *link)
{
	if (link->resume)
		free(link->resume->copies);
	free(link->resume);
	link->resume = NULL;
}

static int resume_begin(struct zrndv_link *base, void (*notify)(struct zrndv_link *link))
{
	struct zrndv_tcp_link *link = zrndv_tcp_link_of(base);

	link->resume = calloc(1, sizeof(*link->resume));
	if (!link->resume)
		return -FI_ENOMEM;
	link->resume->notify = notify;
	return 0;
}

static void resume_end(struct zrndv_link *base)
{
	struct zrndv_tcp_link *link = zrndv_tcp_link_of(base);

	if (link->resume && link->resume->write_err)
		zrndv_link_fail(base, link->resume->write_err, NULL);
	zrndv_tcp_resume_free(link);
}

static struct zrndv_stream_status resume_status(struct zrndv_link *base)
{
	struct zrndv_tcp_link *link = zrndv_tcp_link_of(base);
	struct zrndv_tcp_resume *resume = link->resume;

	if (zrndv_tcp_resume_is_acknowledged(link)) {
		free(resume->copies);
		resume->copies = NULL;
		resume->from = resume->to = resume->capacity = 0;
	}
	return (struct zrndv_stream_status){
		.acknowledged = resume->acknowledged,
		.received = resume->received,
		.socket = link->tx_sock,
		.has_output =
			resume->copies || resume->refused || link->out || link->urgent_pending,
		.unwritten = link->out,
		.split = link->tx_sock != link->rx_sock || unacknowledged(link->old_tx_sock),
		.finished = link->goodbye_queued,
		.read_err = resume->read_err,
	};
}

static void resume_write_to(struct zrndv_link *base, int sock)
{
	struct zrndv_tcp_link *link = zrndv_tcp_link_of(base);
	struct zrndv_tcp_resume *resume = link->resume;

	drop_acknowledged(link);
	zrndv_tcp_set_blocked(link, false);
	link->tx_sock = sock;
	link->old_tx_sock = -1;
	link->nagle = link->peer_may_switch = false;
	resume->unwritten = resume->to - resume->from;
	resume->write_err = 0;
	resume->stopped = false;
	resume->looked_at = 0;
	if (sock < 0)
		return;
	resume->refused = false;
	zrndv_tcp_activate(link);
	/* Only a link that has `out` is written to when its socket has room again. */
	if (!catch_up(link) && !zrndv_tcp_buffer_get(link, &link->out))
		zrndv_link_fail(base, -FI_ENOMEM, NULL);
	if (link->out)
		zrndv_tcp_set_blocked(link, true);
}

static void resume_stop_sending(struct zrndv_link *link)
{
	zrndv_tcp_link_of(link)->resume->stopped = true;
}

static void resume_read_from(struct zrndv_link *base, int sock, uint64_t offset)
{
	struct zrndv_tcp_link *link = zrndv_tcp_link_of(base);

	assert(offset <= link->resume->received);
	link->resume->repeated = link->resume->received - offset;
	link->resume->read_err = 0;
	link->peer_may_switch = false;
	base->nic->busy = true;
	zrndv_tcp_set_rx_sock(link, sock);
}

const struct zrndv_resume_ops zrndv_tcp_resume_ops = {
	.begin = resume_begin,
	.end = resume_end,
	.status = resume_status,
	.write_to = resume_write_to,
	.stop_sending = resume_stop_sending,
	.read_from = resume_read_from,
};
