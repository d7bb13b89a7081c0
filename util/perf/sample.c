/* SPDX-License-Identifier: BSD-2-Clause */
/* Forks and pins the processes that take one sample, and collects their result. */
#include "perf/sample.h"

#include <err.h>
#include <inttypes.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

struct job {
	const struct plan *plan;
	const struct contender *contender;
	struct test_case test_case;
	bool remote;
	struct {
		struct distance probe;
		struct sample sample;
	} * shared;
};

/* Sets the contender's variables, and the options' provider and type of endpoint. */
static void apply_settings(char *spec, struct node_options *options)
{
	char *provider = strsep(&spec, " "), *type = strchr(provider, '/');
	char *core = strndup(provider, strcspn(provider, ";/"));

	options->provider = provider;
	options->connected = type;
	if (type && strcasecmp(type, "/msg") != 0)
		quit(OUTCOME_FAILED, "only /msg may follow a provider's name");
	if (type)
		*type = '\0';
	/* libfabric then starts no other provider. It adds layers such as ofi_rxm by itself. */
	if (!core || setenv("FI_PROVIDER", core, 1))
		quit(OUTCOME_FAILED, "out of memory");
	free(core);
	while (spec)
		if (putenv(strsep(&spec, " ")))
			quit(OUTCOME_FAILED, "out of memory");
}

static void prepare_process(int cpu, uint64_t timeout)
{
	struct rlimit files;
	cpu_set_t set;

	prctl(PR_SET_PDEATHSIG, SIGKILL);
	alarm((unsigned int)((timeout + ZRNDV_SEC - 1) / ZRNDV_SEC));
	CPU_ZERO(&set);
	CPU_SET(cpu, &set);
	if (sched_setaffinity(0, sizeof(set), &set))
		quit(OUTCOME_FAILED, "cannot run on CPU %d: %s", cpu, strerror(errno));
	/* Idle peers take descriptors. */
	getrlimit(RLIMIT_NOFILE, &files);
	files.rlim_cur = files.rlim_max;
	setrlimit(RLIMIT_NOFILE, &files);
}

static _Noreturn void run_rank(const struct job *job, int id, int control)
{
	const struct plan *plan = job->plan;
	bool crowded = !job->remote && plan->cpu[0] == plan->cpu[1];
	static struct rank rank;

	prepare_process(plan->cpu[job->remote ? 0 : id], plan->timeout);
	rank = (struct rank){
		.id = id,
		.control = control,
		.probe = job->remote || crowded ? NULL : &job->shared->probe,
		.n = job->test_case.n,
		.time = plan->time,
		.options = { .remote = job->remote, .yield = crowded, .control = control },
	};
	apply_settings(job->contender->spec, &rank.options);
	rank.sample.value = job->test_case.test->run(&rank);
	rank_agree(&rank, 0);
	/* Neither closes while the other still reads its queue. */
	rank_tell(&rank, "", 1);
	rank_hear(&rank, NULL, &(char){ 0 }, 1);
	node_close(&rank.node);
	if (!id)
		job->shared->sample = rank.sample;
	exit(OUTCOME_DONE);
}

/* Closes `control`; the rank closes `other`, if it is a descriptor. */
static pid_t start_rank(const struct job *job, int id, int control, int other)
{
	pid_t pid;

	fflush(NULL);
	pid = fork();
	if (pid < 0)
		err(EXIT_FAILURE, "cannot start a process");
	if (!pid) {
		if (other >= 0)
			close(other);
		run_rank(job, id, control);
	}
	close(control);
	return pid;
}

static enum outcome outcome_of(int status)
{
	if (WIFEXITED(status)) {
		status = WEXITSTATUS(status);
		if (!status || status == OUTCOME_PEER_LEFT || status == OUTCOME_UNSUPPORTED)
			return status;
	} else if (WTERMSIG(status) == SIGALRM) {
		warnx("%s: not done within --timeout", quit_subject);
	} else {
		warnx("%s: a process died: %s", quit_subject, strsignal(WTERMSIG(status)));
	}
	return OUTCOME_FAILED;
}

static void begin(struct job *job)
{
	snprintf(quit_subject, QUIT_SUBJECT_MAX, "%s, %s:%" PRIu64, job->contender->label,
		 job->test_case.test->name, job->test_case.n);
	job->shared = mmap(NULL, sizeof(*job->shared), PROT_READ | PROT_WRITE,
			   MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	if (job->shared == MAP_FAILED)
		err(EXIT_FAILURE, "cannot map memory");
}

static enum outcome finish(struct job *job, const pid_t *pids, int count, struct sample *sample)
{
	enum outcome outcome = OUTCOME_DONE;
	int status;

	for (int i = 0; i < count; i++) {
		enum outcome next;

		if (waitpid(pids[i], &status, 0) < 0)
			err(EXIT_FAILURE, "cannot wait for a process");
		next = outcome_of(status);
		if (outcome != OUTCOME_FAILED && next != OUTCOME_DONE &&
		    (next != OUTCOME_PEER_LEFT || outcome == OUTCOME_DONE))
			outcome = next;
	}
	*sample = job->shared->sample;
	munmap(job->shared, sizeof(*job->shared));
	if (outcome != OUTCOME_PEER_LEFT)
		return outcome;
	warnx("%s: the other process gave up; see its messages", quit_subject);
	return OUTCOME_FAILED;
}

enum outcome sample_here(const struct plan *plan, const struct contender *contender,
			 struct test_case test_case, struct sample *sample)
{
	struct job job = { plan, contender, test_case, false, NULL };
	pid_t pids[2];
	int ends[2];

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends))
		err(EXIT_FAILURE, "cannot make a socket pair");
	begin(&job);
	pids[0] = start_rank(&job, 0, ends[0], ends[1]);
	pids[1] = start_rank(&job, 1, ends[1], -1);
	return finish(&job, pids, 2, sample);
}

enum outcome sample_across(const struct plan *plan, const struct contender *contender,
			   struct test_case test_case, int id, int control, struct sample *sample)
{
	struct job job = { plan, contender, test_case, true, NULL };
	pid_t pid;

	begin(&job);
	pid = start_rank(&job, id, control, -1);
	return finish(&job, &pid, 1, sample);
}
