/* SPDX-License-Identifier: BSD-2-Clause */
/* The control protocol of --listen and --connect, by which two hosts agree on each sample. */
#include "config.h"

#include "perf/remote.h"

#include <err.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/parse.h"

#define BANNER "zrndv_perf " PACKAGE_VERSION

enum { REQUEST_SECONDS = 5, RETRY_US = 100000 };

/* Numbers are little-endian, like zrndv itself. */
struct request {
	char banner[32];
	char test[16]; /* empty once the run is over */
	char spec[SPEC_MAX];
	uint64_t n;
};

enum answer { ACCEPTED = 'y', OTHER_VERSION = 'v', OTHER_PROVIDER = 'p', OTHER_CASE = 'c' };

/* HOST:PORT or [IPV6]:PORT */
static struct addrinfo *resolve(const char *address)
{
	const char *colon = strrchr(address, ':');
	struct addrinfo *list;
	struct zrndv_text host;
	char name[NI_MAXHOST], service[8];
	uint64_t port;
	int result;

	snprintf(name, sizeof(name), "%.*s", colon ? (int)(colon - address) : 0, address);
	host = zrndv_text_of(name);
	if (host.len > 2 && host.at[0] == '[' && host.at[host.len - 1] == ']')
		host = (struct zrndv_text){ host.at + 1, host.len - 2 };
	if (!colon || !host.len || !zrndv_parse_count(zrndv_text_of(colon + 1), &port) || !port ||
	    port > UINT16_MAX)
		errx(EXIT_USAGE, "'%s' is not HOST:PORT, with a port from 1 to 65535", address);
	name[host.at - name + host.len] = '\0';
	snprintf(service, sizeof(service), "%u", (uint16_t)port);
	result = getaddrinfo(host.at, service, &(struct addrinfo){ .ai_socktype = SOCK_STREAM },
			     &list);
	if (result)
		errx(EXIT_FAILURE, "%s: %s", host.at, gai_strerror(result));
	return list;
}

/* The limit holds for connecting and for each read. */
static void tune(int sock, uint64_t limit)
{
	struct timeval time = { (time_t)(limit / ZRNDV_SEC), (long)(limit % ZRNDV_SEC / ZRNDV_US) };

	setsockopt(sock, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
	setsockopt(sock, SOL_SOCKET, SO_RCVTIMEO, &time, sizeof(time));
	setsockopt(sock, SOL_SOCKET, SO_SNDTIMEO, &time, sizeof(time));
}

static int open_listener(const char *address)
{
	struct addrinfo *list = resolve(address);
	int sock = socket(list->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);

	if (sock < 0 || setsockopt(sock, SOL_SOCKET, SO_REUSEADDR, &(int){ 1 }, sizeof(int)) ||
	    bind(sock, list->ai_addr, list->ai_addrlen) || listen(sock, 8))
		err(EXIT_FAILURE, "cannot listen on %s", address);
	freeaddrinfo(list);
	return sock;
}

static enum answer judge(const struct plan *plan, struct request *request,
			 const struct contender **contender, struct test_case *test_case)
{
	request->test[sizeof(request->test) - 1] = request->spec[SPEC_MAX - 1] = '\0';
	if (memcmp(request->banner, BANNER, sizeof(BANNER)))
		return OTHER_VERSION;
	*test_case = (struct test_case){ test_named(request->test), request->n };
	if (!*request->test)
		return ACCEPTED;
	if (!test_case->test || request->n < test_case->test->min ||
	    request->n > test_case->test->max)
		return OTHER_CASE;
	for (size_t i = 0; i < plan->contender_count; i++) {
		*contender = &plan->contenders[i];
		if ((*contender)->spec && !strcmp((*contender)->spec, request->spec))
			return ACCEPTED;
	}
	return OTHER_PROVIDER;
}

bool remote_serve(const struct plan *plan)
{
	int listener = open_listener(plan->listen);
	bool good = true;

	if (!plan->quiet)
		warnx("listening on %s", plan->listen);
	for (;;) {
		int sock = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
		const struct contender *contender = NULL;
		struct test_case test_case = { 0 };
		char answer = OTHER_VERSION;
		struct request request;
		struct sample unused;

		if (sock < 0 && errno == ECONNABORTED)
			continue;
		if (sock < 0)
			err(EXIT_FAILURE, "cannot accept on %s", plan->listen);
		tune(sock, REQUEST_SECONDS * ZRNDV_SEC);
		if (recv(sock, &request, sizeof(request), MSG_WAITALL) == sizeof(request))
			answer = (char)judge(plan, &request, &contender, &test_case);
		send(sock, &answer, 1, MSG_NOSIGNAL);
		if (answer != ACCEPTED) {
			warnx("refused a request: it is not for this version, or these providers");
			close(sock);
		} else if (test_case.test) {
			good &= sample_across(plan, contender, test_case, 1, sock, &unused) !=
				OUTCOME_FAILED;
		} else {
			close(sock);
			close(listener);
			return good;
		}
	}
}

/* The listener may start later than we do. */
static int reach(const struct plan *plan)
{
	uint64_t deadline = zrndv_now() + plan->timeout;
	struct addrinfo *list = resolve(plan->connect);
	int error;

	for (const struct addrinfo *to = list;; to = to->ai_next ? to->ai_next : list) {
		int sock = socket(to->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);

		if (sock >= 0)
			tune(sock, plan->timeout);
		if (sock >= 0 && !connect(sock, to->ai_addr, to->ai_addrlen)) {
			freeaddrinfo(list);
			return sock;
		}
		error = errno == EINPROGRESS ? ETIMEDOUT : errno;
		if (zrndv_now() > deadline)
			errx(EXIT_FAILURE, "no listener at %s: %s", plan->connect, strerror(error));
		if (sock >= 0)
			close(sock);
		if (!to->ai_next)
			usleep(RETRY_US);
	}
}

/* Returns the connection, or -1 if the listener does not have the provider. */
static int ask(const struct plan *plan, const struct request *request)
{
	int sock = reach(plan);
	char answer = 0;

	if (send(sock, request, sizeof(*request), MSG_NOSIGNAL) == sizeof(*request))
		recv(sock, &answer, 1, 0);
	if (answer == ACCEPTED)
		return sock;
	if (answer != OTHER_PROVIDER)
		errx(EXIT_FAILURE, "%s does not answer as " BANNER " would", plan->connect);
	warnx("the listener at %s needs --provider '%s' too", plan->connect, request->spec);
	close(sock);
	return -1;
}

enum outcome remote_sample(const struct plan *plan, const struct contender *contender,
			   struct test_case test_case, struct sample *sample)
{
	struct request request = { .banner = BANNER, .n = test_case.n };
	int sock;

	snprintf(request.test, sizeof(request.test), "%s", test_case.test->name);
	snprintf(request.spec, sizeof(request.spec), "%s", contender->spec);
	sock = ask(plan, &request);
	return sock < 0 ? OUTCOME_FAILED :
			  sample_across(plan, contender, test_case, 0, sock, sample);
}

void remote_finish(const struct plan *plan)
{
	close(ask(plan, &(struct request){ .banner = BANNER }));
}
