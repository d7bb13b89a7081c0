/* SPDX-License-Identifier: BSD-2-Clause */
/* Lends descriptors in a handshake message, and opens those that a peer has lent. */
#include "cm/loan.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/log.h"
#include "cm/cm.h"
#include "cm/local.h"

enum { PATH_LEN = 64 };

/* The peer can open our descriptors if it shares our user namespace, and we do not hide them. */
static bool can_be_borrowed(const struct zrndv_sock *sock)
{
	char path[PATH_LEN];
	struct stat ours, theirs;

	snprintf(path, sizeof(path), "/proc/%d/ns/user", (int)sock->pid);
	return prctl(PR_GET_DUMPABLE) == 1 && !stat("/proc/self/ns/user", &ours) &&
	       !stat(path, &theirs) && ours.st_ino == theirs.st_ino;
}

static int lend(struct zrndv_sock *sock, struct zrndv_handshake *msg, int fds[ZRNDV_LOCAL_FDS])
{
	struct stat file;
	int err;

	for (size_t i = 0; i < ZRNDV_LOCAL_FDS; i++) {
		/* A lock stands for the peer's use of the file, so only the peer may hold it. */
		if (fcntl(fds[i], F_OFD_SETLK, &(struct flock){ .l_type = F_UNLCK }) ||
		    fstat(fds[i], &file))
			return -errno;
		msg->loan.fd[i] = (uint32_t)fds[i];
		msg->loan.inode[i] = file.st_ino;
	}
	msg->flags |= ZRNDV_HANDSHAKE_LOAN;
	err = zrndv_handshake_send(sock, msg, NULL);
	if (err)
		return err;
	memcpy(sock->lent, fds, sizeof(sock->lent));
	memset(fds, -1, sizeof(sock->lent));
	return 0;
}

int zrndv_loan_pass_or_lend(struct zrndv_cm *cm, struct zrndv_sock *sock,
			    struct zrndv_handshake *msg, int fds[ZRNDV_LOCAL_FDS])
{
	int err = zrndv_handshake_send(sock, msg, fds);

	if (err != -ETOOMANYREFS)
		return err;
	/* If TCP is allowed, a loan that fails is still better than waiting. */
	if (!can_be_borrowed(sock) && !zrndv_cm_allows(cm, ZRNDV_REACH_TCP)) {
		zrndv_alert("connections wait, since this user has RLIMIT_NOFILE descriptors "
			    "on their way between processes; raise it with ulimit -n");
		return err;
	}
	err = lend(sock, msg, fds);
	cm->env.stats->event[ZRNDV_EV_MEMORY_LENT] += !err;
	return err;
}

bool zrndv_loan_finish(struct zrndv_sock *sock)
{
	static const uint8_t note = ZRNDV_NOTE_DESCRIPTORS;
	int err;

	if (!sock || !zrndv_sock_has_loan(sock))
		return true;
	err = zrndv_sock_send(sock, &note, sizeof(note), sock->lent);
	if (err == -ETOOMANYREFS || err == -FI_EAGAIN)
		return false;
	zrndv_sock_end_loan(sock);
	return true;
}

static void path_of_loan(const struct zrndv_sock *sock, size_t which, char path[PATH_LEN])
{
	snprintf(path, PATH_LEN, "/proc/%d/fd/%u", (int)sock->pid, sock->msg.loan.fd[which]);
}

static bool is_lent_file(const struct zrndv_sock *sock, size_t which, const struct stat *file)
{
	return S_ISREG(file->st_mode) && !file->st_nlink &&
	       file->st_ino == sock->msg.loan.inode[which];
}

/* The number may be another file's by now. O_PATH lets us look without really opening that. */
static int open_lent(const struct zrndv_sock *sock, size_t which)
{
	char path[PATH_LEN];
	struct stat file;
	int handle, fd = -FI_ENOENT;

	path_of_loan(sock, which, path);
	handle = ZRNDV_FD_OPEN(open(path, O_PATH | O_CLOEXEC));
	if (handle < 0)
		return handle;
	snprintf(path, sizeof(path), "/proc/thread-self/fd/%d", handle);
	if (!fstat(handle, &file) && is_lent_file(sock, which, &file))
		fd = ZRNDV_FD_OPEN(open(path, O_RDWR | O_CLOEXEC));
	zrndv_fd_close(&handle);
	return fd;
}

/* Whether the lender has passed the descriptors after all. Takes the notes ahead of them. */
static bool has_passed(struct zrndv_sock *sock)
{
	uint8_t note;

	zrndv_socket_error(sock->watch.fd);
	while (TEMP_FAILURE_RETRY(recv(sock->watch.fd, &note, sizeof(note), MSG_PEEK)) > 0) {
		if (note != ZRNDV_NOTE_WAKE && note != ZRNDV_NOTE_TAKEN)
			return note == ZRNDV_NOTE_DESCRIPTORS;
		TEMP_FAILURE_RETRY(recv(sock->watch.fd, &note, sizeof(note), 0));
		if (note == ZRNDV_NOTE_TAKEN)
			zrndv_sock_end_loan(sock);
	}
	return false;
}

int zrndv_loan_borrow(struct zrndv_sock *sock)
{
	struct iovec note = { &(uint8_t){ 0 }, 1 };
	int err = 0;

	if (!(sock->msg.flags & ZRNDV_HANDSHAKE_LOAN))
		return 0;
	zrndv_sock_close_passed(sock);
	for (size_t i = 0; i < ZRNDV_LOCAL_FDS && !err; i++) {
		sock->fds[i] = open_lent(sock, i);
		err = sock->fds[i] < 0 ? sock->fds[i] : 0;
	}
	if (!err)
		return 0;
	zrndv_sock_close_passed(sock);
	if (!has_passed(sock))
		return err;
	sock->msg.flags &= ~ZRNDV_HANDSHAKE_LOAN;
	zrndv_sock_receive(sock, &note, 1, true);
	return 0;
}

int zrndv_loan_confirm(struct zrndv_sock *sock)
{
	static const uint8_t note = ZRNDV_NOTE_TAKEN;
	char path[PATH_LEN];
	struct stat file;

	if (!(sock->msg.flags & ZRNDV_HANDSHAKE_LOAN))
		return 0;
	/*
	 * A lender ends its loan before it asks whether we use the memory. So if the loan stands
	 * now that we do, the memory has not gone to another peer. The first descriptor is that of
	 * the link's own file.
	 */
	path_of_loan(sock, 0, path);
	if ((stat(path, &file) || !is_lent_file(sock, 0, &file)) && !has_passed(sock))
		return -EPROTO;
	zrndv_sock_send(sock, &note, sizeof(note), NULL);
	return 0;
}
