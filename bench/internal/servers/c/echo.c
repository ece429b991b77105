// An echo server on one bare epoll loop. It does the least that a correct server
// can, and so shows what the kernel allows any library.
//
// It listens on a free port of 127.0.0.1, and prints the address.

#define _GNU_SOURCE
#include <arpa/inet.h>
#include <errno.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>

enum { MAX_EVENTS = 256, BUFFER_SIZE = 64 << 10 };

// A connection reads nothing more until its unsent bytes have gone.
struct connection {
	int fd;
	char *unsent;
	size_t sent, size;
};

static int epoll;

static int must(int result, const char *call) {
	if (result < 0) {
		perror(call);
		exit(1);
	}
	return result;
}

static void *allocate(size_t size) {
	void *memory = malloc(size);
	must(memory ? 0 : -1, "malloc");
	return memory;
}

static void watch(int op, struct connection *c, uint32_t events) {
	struct epoll_event event = {.events = events, .data.ptr = c};
	must(epoll_ctl(epoll, op, c->fd, &event), "epoll_ctl");
}

static void hang_up(struct connection *c) {
	close(c->fd);
	free(c->unsent);
	free(c);
}

static void accept_all(int listener) {
	for (int fd; (fd = accept4(listener, NULL, NULL, SOCK_NONBLOCK)) >= 0;) {
		struct connection *c = allocate(sizeof *c);
		*c = (struct connection){.fd = fd};
		watch(EPOLL_CTL_ADD, c, EPOLLIN);
	}
}

// offer returns how much the kernel took, or -1 if the connection has failed.
static ssize_t offer(struct connection *c, const char *data, size_t size) {
	ssize_t n = send(c->fd, data, size, MSG_NOSIGNAL);
	return n < 0 && errno == EAGAIN ? 0 : n;
}

static void send_rest(struct connection *c) {
	ssize_t n = offer(c, c->unsent + c->sent, c->size - c->sent);
	if (n < 0) {
		hang_up(c);
	} else if ((c->sent += n) == c->size) {
		free(c->unsent);
		c->unsent = NULL;
		watch(EPOLL_CTL_MOD, c, EPOLLIN);
	}
}

static void echo(struct connection *c) {
	static char buffer[BUFFER_SIZE];
	ssize_t got = recv(c->fd, buffer, sizeof buffer, 0);
	if (got < 0 && errno == EAGAIN) {
		return;
	}
	ssize_t sent = got > 0 ? offer(c, buffer, got) : -1;
	if (sent < 0) {
		hang_up(c);
	} else if (sent < got) {
		c->sent = 0;
		c->size = got - sent;
		c->unsent = memcpy(allocate(c->size), buffer + sent, c->size);
		watch(EPOLL_CTL_MOD, c, EPOLLOUT);
	}
}

static int listen_and_tell(void) {
	struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
	socklen_t length = sizeof address;
	int on = 1, fd = must(socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0), "socket");
	must(setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on), "setsockopt"); // connections inherit it
	must(bind(fd, (struct sockaddr *)&address, length), "bind");
	must(listen(fd, SOMAXCONN), "listen");
	must(getsockname(fd, (struct sockaddr *)&address, &length), "getsockname");
	printf("listening on 127.0.0.1:%d\n", ntohs(address.sin_port));
	fflush(stdout);
	return fd;
}

int main(void) {
	epoll = must(epoll_create1(0), "epoll_create1");
	struct connection listener = {.fd = listen_and_tell()};
	watch(EPOLL_CTL_ADD, &listener, EPOLLIN);
	for (struct epoll_event events[MAX_EVENTS];;) {
		int count = epoll_wait(epoll, events, MAX_EVENTS, -1);
		for (int i = 0; i < count; i++) {
			struct connection *c = events[i].data.ptr;
			if (c == &listener) {
				accept_all(c->fd);
			} else if (c->unsent) {
				send_rest(c);
			} else {
				echo(c);
			}
		}
	}
}
