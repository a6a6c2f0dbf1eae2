// usage: java Work.java SECONDS. Prints a line once it is warm, and computes in grind for that long.
public class Work {
    static long sink;

    static long grind(long sum) {
        for (int i = 0; i < 20000; i++) sum = (sum * 31 + i) % 1000003;
        return sum;
    }

    static void serve() {
        for (int i = 0; i < 3; i++) sink += grind(sink);
    }

    public static void main(String[] words) {
        for (int i = 0; i < 400; i++) serve();
        System.out.println("warm");
        long end = System.nanoTime() + (long) (Double.parseDouble(words[0]) * 1e9);
        while (System.nanoTime() < end) serve();
    }
}
