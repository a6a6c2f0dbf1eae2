// A pool that serves a request every 2 ms, with pauses. Each line on standard input plants one stall.
import java.io.*;
import java.util.*;
import java.util.concurrent.*;

public class Pool {
    static final Object table = new Object();
    static final List<Object> heap = new ArrayList<>();

    static void spin(long milliseconds) {
        for (long end = System.nanoTime() + milliseconds * 1_000_000; System.nanoTime() < end;) {}
    }

    static void lookUp() {
        synchronized (table) {}
    }

    static void compact() {
        synchronized (table) {
            spin(150);
        }
    }

    public static void main(String[] words) throws Exception {
        for (int i = 0; i < 3_000_000; i++) heap.add(new int[2]);
        ExecutorService pool = Executors.newFixedThreadPool(2, task -> new Thread(task, "pool"));
        Thread clients = new Thread(() -> {
            for (int i = 0; ; i++) {
                pool.execute(Pool::lookUp);
                java.util.concurrent.locks.LockSupport.parkNanos(i % 300 == 299 ? 200_000_000 : 2_000_000);
            }
        }, "clients");
        clients.start();
        System.out.println("ready");
        BufferedReader input = new BufferedReader(new InputStreamReader(System.in));
        for (String line; (line = input.readLine()) != null;) {
            if (line.equals("lock")) new Thread(Pool::compact, "compactor").start();
            if (line.equals("collect")) pool.execute(System::gc);
        }
        System.exit(0);
    }
}
