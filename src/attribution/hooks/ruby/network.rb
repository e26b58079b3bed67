# frozen_string_literal: true

module ContainTests
  # Claims for connections, datagrams, lookups and HTTP requests.
  module Network
    UNPACK = Socket.method(:unpack_sockaddr_in)
    SERVICE = Socket.method(:getservbyname)
    NO_NAME = /\A([\d.]*|.*:.*|localhost|<\w+>)\z/.freeze

    class << self
      #: (untyped) -> void
      def lookup(host)
        Journal.write('lookup', { host: host, **Tests.origin }) if host.is_a?(String) && !host.match?(NO_NAME)
      end

      #: (untyped, untyped, ?Integer?) -> void
      def connect(host, port, descriptor = nil)
        port = Integer(port, exception: false) || SERVICE.call(port)
        return unless host.is_a?(String) && port.between?(1, 65_535)

        Journal.write('connect', { host: host, port: port, fd: descriptor, **Tests.origin })
      end

      # `address` is an Addrinfo, or packed. One that is not IP's raises.
      #: (BasicSocket, Addrinfo | String) -> void
      def connect_to(socket, address)
        connect(*UNPACK.call(address).reverse, socket.fileno)
      end

      # A stream of datagrams needs one claim in each test.
      #: (UDPSocket, Array[untyped]) -> void
      def datagram(socket, target)
        key = [Tests.owner&.test.object_id, *target]
        return if target.empty? || @last_datagram == key

        @last_datagram = key
        target.size == 1 ? connect_to(socket, *target) : connect(*target, socket.fileno)
      end

      # A connection that is kept alive may have been opened by another test.
      #: (BasicSocket) -> void
      def request(socket)
        port, host = UNPACK.call(socket.getpeername)
        ends = { from: UNPACK.call(socket.getsockname).first, host: host, port: port }
        Journal.write('request', { **ends, fd: socket.fileno, inode: socket.stat.ino, **Tests.origin })
      end
    end
    @last_datagram = nil

    # Not `initialize`, by whose parameters Net::HTTP chooses how to connect.
    %i[new open].each do |name|
      Watch.wrap(TCPSocket.singleton_class, name) { |(host, port), kind| connect(host, port) if kind != TCPServer }
    end
    Watch.wrap(Socket, :connect) { |(address), socket| connect_to(socket, address) }
    Watch.wrap(Socket, :__connect_nonblock) { |(address), socket| connect_to(socket, address) }
    Watch.wrap(UDPSocket, :connect) { |(host, port), socket| connect(host, port, socket.fileno) }
    Watch.wrap(UDPSocket, :send) { |arguments, socket| datagram(socket, arguments.drop(2)) }
    %i[getaddrinfo ip tcp udp].each { |name| Watch.wrap(Addrinfo.singleton_class, name) { |(host)| lookup(host) } }
    Watch.wrap(Socket.singleton_class, :getaddrinfo) { |(host)| lookup(host) }
    Watch.wrap(IPSocket.singleton_class, :getaddress) { |(host)| lookup(host) }
    # From Ruby 3.4 this looks the name up in threads of its own.
    Watch.trace(Socket.method(:tcp), :call) { |point| lookup(point.binding.local_variable_get(:host)) }
    Watch.once_defined('Resolv::DNS', :fetch_resource) do
      Watch.trace(Resolv::DNS.instance_method(:fetch_resource), :call) do |point|
        lookup(point.binding.local_variable_get(:name).to_s)
      end
    end
    Watch.once_defined('Net::HTTPGenericRequest', :exec) do
      Watch.trace(Net::HTTPGenericRequest.instance_method(:exec), :call) do |point|
        request(point.binding.local_variable_get(:sock).io.to_io)
      end
    end
  end
end
